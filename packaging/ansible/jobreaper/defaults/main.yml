# sge, torque, openpbs, slurm or htcondor. It must be set.
jobreaper_scheduler: ""
# observe only records; enforce sends signals; absent unwires the node.
jobreaper_mode: observe
# With none, all queues. A queue that you take off the list keeps its mode.
jobreaper_queues: []
# More words for `jobreaper install SCHEDULER`.
jobreaper_options: []
# Whether ssh is wired too.
jobreaper_ssh: true
# Keys of the policy, for /etc/jobreaper/conf.d/ansible.yaml.
jobreaper_policy: {}
# The package's name in your repositories. With none, jobreaper must be installed already.
jobreaper_package: ""
jobreaper_command: jobreaper
# For Grid Engine's nodes that are no admin hosts: one that is, and has root's ssh to them.
# For OpenPBS: the server's host.
jobreaper_admin_host: ""
