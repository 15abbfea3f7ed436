# jobreaper's policy. It belongs in /etc/jobreaper/jobreaper.yaml; files named *.yaml in conf.d
# beside it are read after it, in name order. No file is needed: these values are the defaults.
#
# Check a change with `jobreaper list`: a mistake gives its file and line, and exit status 2.
# While the policy is broken the hooks log that, and only observe.
#
# Durations take ms, s, m (minutes), h or d. Write months as days: 90d, not 3M.

# enforce: send the signals.
# observe: make the same decisions and record them, but add no signal.
mode: enforce

# What a job's processes get when it ends. A wait is the longest: it ends once they have gone.
#   signal  TERM, sigterm or 15. CONT follows it, so that a stopped process can act.
#   to      launchers, or all (the default). Nobody gets the same signal twice.
#   wait    needed; 5, 5s, 500ms or 2m
# The last stage must be KILL to all. What outlives it is recorded as stuck.
stages:
  - {signal: TERM, to: launchers, wait: 2s}
  - {signal: TERM, to: all, wait: 5s}
  - {signal: KILL, to: all, wait: 10s}

# Programs that get stages of their own, with what runs below them, by the name that `ps -o comm`
# shows. The rest of the job does not wait for them.
program_stages:
#  solver:
#    - {signal: TERM, wait: 5m}
#    - {signal: KILL, wait: 10s}

# The longest grace that a job can ask for by JOBREAPER_GRACE, such as 10m. With none, it cannot ask.
max_grace:

# Programs that pass a signal on to their own ranks, and so get it first: a stage's `launchers`.
# By the name that `ps -o comm` shows.
launchers:
  - mpirun
  - mpiexec
  - mpirun.openmpi
  - mpiexec.openmpi
  - mpirun.mpich
  - mpiexec.mpich
  - mpiexec.hydra
  - mpirun_rsh
  - orterun
  - prterun
  - charmrun
  - srun
  - torchrun

# Tell the owner of a job that failed or left something, by files in her ~/.jobreaper.
# Her `jobreaper why` on a login host reads them.
owner_report: true

# At a job's end, have its other nodes reap it too, over root's ssh.
other_nodes: true

# How long a node may take to let that ssh in. A node that is down costs each job this much.
ssh_timeout: 5s

# A local folder, such as /scratch, in which each job gets one of its own as $JOB_SCRATCH.
# That is removed, with all in it, when the job ends.
scratch:

# Also set the job's TMPDIR to that folder. For its ssh logins, run `install ssh` again.
scratch_tmpdir: false

# Remove the SysV segments, semaphores and queues, and what lies in /dev/shm, that are tied to a
# job and that nothing else uses. They are recorded either way. Some jobs leave them on purpose.
remove_ipc: false

# The same for the files, locks, sockets and folders that a job made in /tmp and /var/tmp.
remove_tmp: false

# Reap what a scheduler's job of root, or of another system account, leaves behind. Such jobs maintain
# the node, and may restart its daemons, so by default their leftovers are only recorded.
reap_system_jobs: false

# Where the records go: a local folder that only root can write to.
spool: /var/spool/jobreaper

# A file, or syslog. Hooks that do not run as root always use syslog.
log: /var/log/jobreaper.log

# `sweep` removes records that were last written so long ago, and then the oldest until the spool
# is within its limit. A running job's record stays.
expire_after: 90d
spool_limit: 1G

# Where `collect` keeps the records of all nodes: an SQLite file on a local disk, or a URL such as
# postgresql://jobreaper@dbhost/jobreaper. Users can read this file, so put a password in root's
# ~/.pgpass. `collect` removes records whose last event is older than archive_expire_after.
archive: /var/lib/jobreaper/archive.sqlite
archive_expire_after: 730d

# The devices that `ps` and records name when a process holds them open.
devices:
  - /dev/mx*
  - /dev/open-mx
  - /dev/infiniband/*
  - /dev/hfi1*
  - /dev/ipath*
  - /dev/cxi*
  - /dev/nvidia[0-9]*
  - /dev/kfd
  - /dev/dri/*
  - /dev/accel/*

# Have the kernel note who sends fatal and job-control signals, so that `why` can name a sender
# that has long exited. It needs tracefs to be mounted.
signal_witness: false

# Where `sweep` writes a Prometheus textfile, if anywhere.
metrics_file:

# Leftovers that may outlive their job for a time, with what they start. All of an entry's keys must
# match; each but command and max_age may be a list. Anyone can give a program any name, so add a
# user, group, account or queue.
#   user, group     the job's owner, and a group of hers; names or numbers
#   account, queue  the job's, as the scheduler has them
#   program         the name that `ps -o comm` shows, in full
#   command         a regular expression, looked for in the first 400 bytes of the command line
#   max_age         needed; counted from the job's end, and `sweep` then reaps
spare:
#  licences:
#    user: ana
#    program: lmgrd
#    max_age: 12h

# Limits on users' helper processes, which `sweep` applies. A rule needs no tie to a job.
# It needs program or command, and max_age or max_count.
#   program    the name that `ps -o comm` shows, in full
#   command    a regular expression, looked for in the first 400 bytes of the command line
#   max_age    what is older breaks the rule; give a unit
#   max_count  for each user; over it, the oldest break the rule
#   action     report (the default), or reap
#   in_jobs    true to count the processes of running jobs too
#   jobs_gone  true to match only Globus job managers whose jobs have all left the queue;
#              with no max_age or max_count, each of them breaks the rule
#   user_gone  true to match only what a user still runs once she has no job and no login on the
#              node, be it by cron, `at` or a user unit; it needs no other key. For compute nodes.
rules:
#  old-agents:
#    program: ssh-agent
#    max_age: 7d
#    max_count: 3
#    action: report
#  gone-users:
#    user_gone: true
#    max_age: 10m
#    action: report

# Rolling reboots, by `jobreaper reboot tick` on one admin host. The three commands are shell
# commands, run on the node as root. No node is rebooted until `command` is set.
reboot:
  command:             # such as: systemctl reboot
  cleanup:             # run first, once the node is empty
  health_check:        # must pass before the node is resumed
  max_out: 1           # nodes out at once, failed ones included
  max_failures: 1      # with so many failed, no further node is started
  return_within: 30m   # from the command to a new boot id; also for one that is lost while out
  healthy_within: 15m  # the check is tried again for so long
  max_uptime:          # such as 10d; with none, nodes are rebooted only on request
  stuck: ignore        # for a node with a leftover that outlived KILL: ignore, drain or reboot
  nodes:               # those that max_uptime and stuck apply to; by default all but this host
  scheduler:           # sge, torque, openpbs or slurm; by default the one that answers

# Settings for single queues or partitions: any of the keys above from mode to reap_system_jobs.
queues:
#  test.q:
#    mode: observe
#  long.q:
#    stages:
#      - {signal: TERM, wait: 2m}
#      - {signal: KILL, wait: 10s}
