"""Grid Engine. Its hooks run in several processes, and each loads only its own modules:

wrapper, while_running   the shepherd's parent, for the job's life
start                    a short-lived child of the wrapper, before the job starts
helper                   a child of the wrapper, for each snapshot, signal and end
method                   `terminate_method`, as the owner, which calls the wrapper by `handover`
method_alone             the same, where there is no wrapper to call
"""

NAME = "sge"
