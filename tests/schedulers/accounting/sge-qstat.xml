<?xml version='1.0'?>
<job_info  xmlns:xsd="http://arc.liv.ac.uk/repos/darcs/sge/source/dist/util/resources/schemas/qstat/qstat.xsd">
  <queue_info>
    <job_list state="running">
      <JB_job_number>5</JB_job_number>
      <JAT_prio>0.25014</JAT_prio>
      <JB_name>s.sh</JB_name>
      <JB_owner>ana</JB_owner>
      <state>r</state>
      <JAT_start_time>2026-12-31T03:42:08</JAT_start_time>
      <queue_name>all.q@node1</queue_name>
      <master>MASTER</master>
      <slots>1</slots>
    </job_list>
    <job_list state="running">
      <JB_job_number>10</JB_job_number>
      <JAT_prio>0.25000</JAT_prio>
      <JB_name>s.sh</JB_name>
      <JB_owner>ana</JB_owner>
      <state>r</state>
      <JAT_start_time>2026-12-31T03:42:09</JAT_start_time>
      <queue_name>all.q@node1</queue_name>
      <master>MASTER</master>
      <slots>1</slots>
    </job_list>
    <job_list state="running">
      <JB_job_number>14</JB_job_number>
      <JAT_prio>0.75000</JAT_prio>
      <JB_name>s.sh</JB_name>
      <JB_owner>ana</JB_owner>
      <state>r</state>
      <JAT_start_time>2026-12-31T03:42:10</JAT_start_time>
      <queue_name>all.q@node1</queue_name>
      <master>SLAVE</master>
      <slots>1</slots>
    </job_list>
    <job_list state="running">
      <JB_job_number>14</JB_job_number>
      <JAT_prio>0.75000</JAT_prio>
      <JB_name>s.sh</JB_name>
      <JB_owner>ana</JB_owner>
      <state>r</state>
      <JAT_start_time>2026-12-31T03:42:10</JAT_start_time>
      <queue_name>all.q@node2</queue_name>
      <master>MASTER</master>
      <slots>1</slots>
    </job_list>
    <job_list state="running">
      <JB_job_number>14</JB_job_number>
      <JAT_prio>0.75000</JAT_prio>
      <JB_name>s.sh</JB_name>
      <JB_owner>ana</JB_owner>
      <state>r</state>
      <JAT_start_time>2026-12-31T03:42:10</JAT_start_time>
      <queue_name>all.q@node2</queue_name>
      <master>SLAVE</master>
      <slots>1</slots>
    </job_list>
  </queue_info>
  <job_info>
    <job_list state="pending">
      <JB_job_number>12</JB_job_number>
      <JAT_prio>0.25000</JAT_prio>
      <JB_name>s.sh</JB_name>
      <JB_owner>ana</JB_owner>
      <state>Eqw</state>
      <JB_submission_time>2026-12-31T03:42:09</JB_submission_time>
      <queue_name></queue_name>
      <master></master>
      <slots>1</slots>
    </job_list>
    <job_list state="pending">
      <JB_job_number>15</JB_job_number>
      <JAT_prio>0.25000</JAT_prio>
      <JB_name>s.sh</JB_name>
      <JB_owner>ana</JB_owner>
      <state>hRq</state>
      <JB_submission_time>2026-12-31T03:42:11</JB_submission_time>
      <queue_name></queue_name>
      <master></master>
      <slots>1</slots>
    </job_list>
    <job_list state="pending">
      <JB_job_number>13</JB_job_number>
      <JAT_prio>0.00000</JAT_prio>
      <JB_name>s.sh</JB_name>
      <JB_owner>ana</JB_owner>
      <state>hqw</state>
      <JB_submission_time>2026-12-31T03:42:09</JB_submission_time>
      <queue_name></queue_name>
      <master></master>
      <slots>1</slots>
      <tasks>1-9:2</tasks>
    </job_list>
  </job_info>
</job_info>
