# What the hooks that begin in bash have in common. To Python this is part of a string.
unset TMOUT FUNCNEST # bash would obey a job's

# Undoes what bash has done to the environment. Its input is the environment as it was given.
restore_environment() {
    export -n PWD OLDPWD
    unset SHLVL && declare -ga SHLVL # `exec` would export it, but for an array
    while TMOUT= IFS= read -rd '' jobreaper_entry; do
        [[ $jobreaper_entry != _=* ]] || jobreaper_underscore=${jobreaper_entry#_=}
        [[ $jobreaper_entry != BASH_XTRACEFD=* ]] || continue # `unset` would close that file
        [[ $jobreaper_entry =~ ^([A-Za-z_][A-Za-z0-9_]*)= ]] &&
            unset -v "${BASH_REMATCH[1]}" && export "$jobreaper_entry"
    done
    [[ ! $SHLVL =~ ^[0-9]+$ ]] || SHLVL=$((10#$SHLVL + 1)) # `exec` takes one off
}

# become TITLE PROGRAM ARGUMENT...
become() {
    if [ -r /proc/$$/environ ]; then
        restore_environment </proc/$$/environ
    else # only the real user is root, and +p makes it the effective one
        restore_environment < <(set +p; /bin/cat /proc/$$/environ)
        wait $!
    fi 2>/dev/null
    if [ -v jobreaper_underscore ]; then _=$jobreaper_underscore exec -a "$@"; else exec -a "$@"; fi
}

# A trial would slow each job's start. So one of root's notes the files that Python needed, with
# their times, and the next is made when one of those has changed. See wiring/python_files.py.
is_as_last_tried() {
    local file stamp number=0
    [ -x "$HOOK_PYTHON" ] && read -r file && [ "$file" = "$HOOK_PYTHON" ] || return
    while stamp=/run/jobreaper/python/$((number++)); do
        [[ -r $file && -s $file && ! $file -nt $stamp && ! $file -ot $stamp ]] || return
        read -r file || return 0
    done
} </run/jobreaper/python/list

python_starts() {
    is_as_last_tried || [ "$(/usr/bin/timeout -s KILL 10 "$HOOK_PYTHON" -I -c '
import contextlib, errno, gc, os, select, signal, syslog
print("started", flush=True)
if os.getuid() == 0:
    signal.alarm(2)
    from jobreaper.wiring.python_files import note
    note()' </dev/null)" = started ]
} 2>/dev/null

# Hands this script to Python, or returns if that cannot start. A child keeps the environment as
# it was given, for Python to read, until its input is closed.
become_python() {
    # Our pipes would take the place of a closed stream.
    [[ -L /proc/$$/fd/0 && -L /proc/$$/fd/1 && -L /proc/$$/fd/2 ]] && python_starts || return
    { exec {jobreaper_pipe}> >(read -r); } 2>/dev/null || return
    shopt -s execfail
    exec "$HOOK_PYTHON" -I "$0" $! $jobreaper_pipe "$@"
    exec {jobreaper_pipe}>&-
    wait $!
}

# Under a small limit Python would fail half way, or use up what the job has asked for.
has_memory() {
    local kind soft
    while read -r _ kind _ soft _; do
        case $kind in data | resident | address)
            [ "$soft" = unlimited ] || [ "$soft" -ge $((64 * 1024 * 1024)) ] || return ;;
        esac
    done
} 2>/dev/null </proc/$$/limits

# For a hook that has the job's limits and variables.
become_python_in_job() {
    has_memory && [ -r /proc/$$/environ ] || return
    unset "${!LD_@}" # the job's libraries are not for our Python
    become_python "$@"
}
