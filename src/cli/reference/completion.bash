# Completion for ownperf. The build fills in the two tables from commands.txt.
# shellcheck shell=bash

# A line for each: name|kind of operands|summary
_ownperf_subcommands=@SUBCOMMANDS@
# A line for each: subcommand|-o|--output|no, required or optional value|kind of value|summary
_ownperf_flags=@FLAGS@

_ownperf_offer() { # WORDS [PREFIX]
    local word IFS=$' \n'
    for word in $1; do
        [[ ${2-}$word == "$cur"* ]] && COMPREPLY+=("${2-}$word")
    done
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

_ownperf_output() { # EXTENSIONS, which are offered after a dot
    local name=${cur##*/}
    [[ $name == *.* ]] && _ownperf_offer "$1" "${cur%"$name"}${name%%.*}"
    ((${#COMPREPLY[@]})) || _filedir
}

_ownperf_value() { # KIND
    case $1 in
    words*) _ownperf_offer "${1#words}" ;;
    output*) _ownperf_output "${1#output}" ;;
    recording*) _ownperf_recordings ;;
    directory) _filedir -d ;;
    file) _filedir ;;
    process) _pids ;;
    group) _ownperf_offer "$(compgen -g)" ;;
    event)
        _ownperf_offer "$("$program" list 2>/dev/null | sed -n '/^$/q; s/^  \([^ ]*\).*/\1/p')" \
            "${cur%"${cur##*,}"}"
        ;;
    esac
}

# Sets `argument` and `kind` for a flag as it was typed.
_ownperf_look_up() {
    local short long
    while IFS='|' read -r _ short long argument kind _; do
        [[ $1 == "$short" || $1 == "$long" ]] && return
    done <<<"$flags"
    argument='' kind=''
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

_ownperf_rows() { # TABLE: its lines for this subcommand
    local line
    while IFS= read -r line; do
        [[ $line == "$subcommand|"* ]] && echo "$line"
    done <<<"$1"
}

_ownperf() {
    # shellcheck disable=SC2034 # _init_completion sets prev
    local cur prev words cword
    _init_completion -n =: || return
    local program=${words[0]/#\~/$HOME} subcommand=${words[1]} flags operands argument kind i
    if ((cword == 1)); then
        _ownperf_offer "--help --version $(cut -d '|' -f 1 <<<"$_ownperf_subcommands")"
        return 0
    fi

    flags=$(_ownperf_rows "$_ownperf_flags")
    operands=$(_ownperf_rows "$_ownperf_subcommands" | cut -d '|' -f 2)
    for ((i = 2; i <= cword; i++)); do
        if [[ ${words[i]} != -* ]]; then
            [[ $operands == command ]] || continue
            _ownperf_command "$i"
            return 0
        fi
        ((i < cword)) || break
        if [[ ${words[i]} == -- && $operands == command ]]; then
            _ownperf_command $((i + 1))
            return 0
        fi
        _ownperf_look_up "${words[i]}"
        if [[ $argument == required ]] && ((++i == cword)); then
            _ownperf_value "$kind"
            return 0
        fi
    done

    if [[ $cur == --*=* ]]; then
        _ownperf_look_up "${cur%%=*}"
        cur=${cur#*=}
        _ownperf_value "$kind"
    elif [[ $cur == -* ]]; then
        _ownperf_offer "$(cut -d '|' -f 3 <<<"$flags")"
    else
        _ownperf_value "$operands"
    fi
    return 0
}

complete -F _ownperf ownperf
