#compdef ownperf
# The build fills in the two tables from commands.txt.

# A line for each: name|kind of operands|summary
typeset -g _ownperf_subcommands=@SUBCOMMANDS@
# A line for each: subcommand|-o|--output|no, required or optional value|kind of value|summary
typeset -g _ownperf_flags=@FLAGS@

# Recordings, or else the directories that may lead to one.
_ownperf_recordings() {
    _path_files "$@" -g '*(-/+_ownperf_is_recording)' || _directories "$@"
}

_ownperf_is_recording() {
    local signs=($REPLY/(metadata|piece-*)(N))
    (( $#signs ))
}

# _pids has only those of this terminal.
_ownperf_processes() {
    local processes=(${${(f)"$(ps -A -o pid= -o comm=)"}##[ ]#})
    processes=(${processes/ /:})
    _describe process processes
}

# After a dot, the `extensions` that _ownperf_action found.
_ownperf_output() {
    local name=${PREFIX##*/}
    [[ $name == *.* ]] && compadd "$@" -Q -- ${PREFIX%$name}${name%%.*}${^extensions} || _files "$@"
}

_ownperf_events() {
    local usable=${"$(_call_program events $program list 2>/dev/null)"%%$'\n\n'*}
    compset -P '*,'
    compadd "$@" -q -S , -- ${${${(M)${(f)usable}:#  *}#  }%% *}
}

_ownperf_action() { # KIND
    case $1 in
    words*) REPLY="(${1#words })" ;;
    output*) REPLY=_ownperf_output extensions=(${=1#output}) ;;
    recording*) REPLY=_ownperf_recordings ;;
    directory) REPLY=_directories ;;
    file) REPLY=_files ;;
    process) REPLY=_ownperf_processes ;;
    group) REPLY=_groups ;;
    event) REPLY=_ownperf_events ;;
    *) REPLY=' ' ;;
    esac
}

# Adds to `specs`. Any flag may be given again: lists add up.
_ownperf_add_flags() {
    local line long about REPLY MATCH MBEGIN MEND
    local -a fields short
    for line in ${(M)${(f)_ownperf_flags}:#$subcommand\|*}; do
        fields=("${(@s:|:)line}")
        short=($fields[2]) long=$fields[3]
        about="[${fields[6]//(#m)[][\\]/\\$MATCH}]"
        _ownperf_action $fields[5]
        case $fields[4] in
        no) specs+=("*"${^short}$about "*$long$about") ;;
        optional) specs+=("*$long=-$about::value:$REPLY") ;;
        required) specs+=("*"${^short}"+$about:value:$REPLY" "*$long=$about:value:$REPLY") ;;
        esac
    done
}

_ownperf() {
    local program=${(Q)words[1]/#\~/$HOME} subcommand=$words[2] operands REPLY
    local -a specs extensions
    if (( CURRENT == 2 )); then
        specs=(${${(f)_ownperf_subcommands}/\|*\|/:})
        [[ $PREFIX == -* ]] && specs=('--help:list the subcommands' '--version:print the version')
        _describe subcommand specs
        return
    fi

    _ownperf_add_flags
    operands=${${${(M)${(f)_ownperf_subcommands}:#$subcommand\|*}#*\|}%%\|*}
    _ownperf_action "$operands"
    shift words
    (( CURRENT-- ))
    case $operands in
    command) _arguments -s -S -A '-*' $specs '*:::command: _normal' ;;
    none) _arguments -s -S $specs ;;
    *) _arguments -s -S $specs "*:${operands}:$REPLY" ;;
    esac
}

_ownperf "$@"
