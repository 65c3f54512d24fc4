# Completion of symcache(1), for the bash-completion package.
# shellcheck shell=bash

_symcache_words() {
    mapfile -t -O "${#COMPREPLY[@]}" COMPREPLY < <(compgen -W "$1" -- "$cur")
}

_symcache_options() {
    case $1 in
    run) echo --pid --cgroup --unwind --lines --debug-path --explain --quiet ;;
    resolve) echo --file --pid --from --lines --json --debug-path ;;
    record) echo --output --light --lines --pid --cgroup ;;
    annotate) echo --from --lines --debug-path ;;
    report) echo --format --from ;;
    'cache warm') echo --lines --unwind ;;
    'cache gc') echo --max-size ;;
    esac
}

# Completes the value of an option. Fails if the option takes none.
_symcache_value() {
    case $1 in
    --pid) _pids ;;
    --cgroup | --debug-path) _filedir -d ;;
    --file | --from | --output | -o) _filedir ;;
    --format) _symcache_words 'folded svg pprof' ;;
    --max-size) ;;
    *) return 1 ;;
    esac
    return 0
}

_symcache() {
    # shellcheck disable=SC2034
    local cur prev words cword split i
    _init_completion -s || return
    local command=${words[1]}

    if ((cword == 1)); then
        _symcache_words 'run resolve record annotate report cache doctor --help --version'
        return
    fi
    if [[ $command == run || $command == record ]]; then
        for ((i = 2; i < COMP_CWORD; i++)); do
            if [[ ${COMP_WORDS[i]} == -- ]]; then
                _command_offset $((i + 1)) # the tracer's own completion
                return
            fi
        done
    elif [[ $command == cache ]]; then
        if ((cword == 2)); then
            _symcache_words 'list warm verify gc --help'
            return
        fi
        command+=" ${words[2]}"
    fi

    _symcache_value "$prev" && return
    case $command:$cur in
    annotate:-* | report:-* | 'cache warm':-*) ;;
    annotate:* | report:* | 'cache warm':*)
        _filedir
        return
        ;;
    run:* | record:*) _symcache_words -- ;;
    esac
    _symcache_words "$(_symcache_options "$command") --help"
}

complete -F _symcache symcache
