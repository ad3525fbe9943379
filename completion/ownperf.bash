# Completion for ownperf. Subcommands, options and events come from the command itself, and an
# option's kind of value from the word that follows it in --help.
# shellcheck shell=bash

_ownperf_offer() { # WORDS [PREFIX]
    local word IFS=$' \n'
    for word in $1; do
        [[ ${2-}$word == "$cur"* ]] && COMPREPLY+=("${2-}$word")
    done
}

# A line for each option: -o --output DIR
_ownperf_options() {
    local pattern='s/^ {2,6}((-.), )?(--[a-z-]+)(\[=[^]]*\]| [A-Z]+)?( .*)?$/\2 \3 \4/p'
    {
        "$program" "$subcommand" --help
        [[ $subcommand == serve ]] && "$program" record --help
        echo '  -h, --help'
    } 2>/dev/null | sed -nE "$pattern"
}

# Recordings, or else the directories that may lead to one.
_ownperf_recordings() {
    local directory found=()
    _filedir -d
    for directory in "${COMPREPLY[@]}"; do
        if [[ -f $directory/metadata ]] || compgen -G "$directory/piece-*" >/dev/null; then
            found+=("$directory")
        fi
    done
    ((${#found[@]} == 0)) || COMPREPLY=("${found[@]}")
}

# After a dot, the extensions that --help names.
_ownperf_output() {
    local name=${cur##*/} extensions
    extensions=$("$program" "$subcommand" --help | grep -oE ' \.[a-z][a-z.]+')
    [[ $name == *.* ]] && _ownperf_offer "$extensions" "${cur%"$name"}${name%%.*}"
    ((${#COMPREPLY[@]})) || _filedir
}

_ownperf_value() { # LONG-OPTION KIND
    case "$1 $2" in
    '--by '*)
        _ownperf_offer "function program $([[ $subcommand != top ]] || echo process thread unit)"
        [[ $subcommand != report ]] || _ownperf_offer 'line file module'
        ;;
    '--engine '*) _ownperf_offer 'auto perf timer paced' ;;
    '--measure '*) _ownperf_offer 'cpu off_cpu wall peak live allocated allocations lock-wait lock-blame' ;;
    '--kernel-trace '*) _ownperf_offer 'pt samples' ;;
    '--output DIR') _ownperf_recordings ;;
    '--output FILE') _ownperf_output ;;
    *' DIR' | '--cgroup '*) _filedir -d ;;
    *' FILE' | *' PATH') _filedir ;;
    *' PID') _pids ;;
    *' GROUP') _ownperf_offer "$(compgen -g)" ;;
    *' EVENT' | *' EVENTS')
        _ownperf_offer "$("$program" list 2>/dev/null | sed -n '/^$/q; s/^  \([^ ]*\).*/\1/p')" \
            "${cur%"${cur##*,}"}"
        ;;
    esac
}

# Sets `long` and `kind` for an option as it was typed.
_ownperf_look_up() {
    local line
    long='' kind=''
    while read -r line; do
        if [[ " $line " == *" $1 "* ]]; then
            read -r long kind <<<"--${line#*--}"
            return
        fi
    done <<<"$options"
}

# _command_offset counts in COMP_WORDS, where = and : part words too.
_ownperf_command() { # INDEX
    local rest offset=0
    printf -v rest %s "${words[@]:0:$1}"
    while [[ $rest && $offset -lt $COMP_CWORD ]]; do
        rest=${rest#"${COMP_WORDS[offset++]}"}
    done
    _command_offset "$offset"
}

_ownperf() {
    # shellcheck disable=SC2034 # _init_completion sets prev
    local cur prev words cword
    _init_completion -n =: || return
    local program=${words[0]/#\~/$HOME} subcommand=${words[1]} options long kind i
    if ((cword == 1)); then
        _ownperf_offer '--help --version'
        _ownperf_offer "$("$program" --help 2>/dev/null | sed -n 's/^  \([a-z]*\) .*/\1/p')"
        return 0
    fi

    options=$(_ownperf_options)
    for ((i = 2; i <= cword; i++)); do
        if [[ ${words[i]} != -* ]]; then
            [[ $subcommand == @(record|serve|stat|top) ]] || continue
            _ownperf_command "$i"
            return 0
        fi
        ((i < cword)) || break
        if [[ ${words[i]} == -- && $subcommand == @(record|serve|stat|top) ]]; then
            _ownperf_command $((i + 1))
            return 0
        fi
        _ownperf_look_up "${words[i]}"
        if [[ $kind == [A-Z]* ]] && ((++i == cword)); then
            _ownperf_value "$long" "$kind"
            return 0
        fi
    done

    if [[ $cur == --*=* ]]; then
        _ownperf_look_up "${cur%%=*}"
        cur=${cur#*=}
        _ownperf_value "$long" "$kind"
    elif [[ $cur == -* ]]; then
        _ownperf_offer "$(grep -oE -e '--[a-z-]+' <<<"$options")"
    elif [[ $subcommand == import ]]; then
        _filedir
    elif [[ $subcommand == @(report|annotate|export|diff|decode|repair) ]]; then
        _ownperf_recordings
    fi
    return 0
}

complete -F _ownperf ownperf
