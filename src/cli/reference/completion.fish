# Completion for ownperf. The build fills in the two tables from commands.txt.

# A line for each: name|kind of operands|summary
set -g __ownperf_subcommands (string split \n -- @SUBCOMMANDS@)
# A line for each: subcommand|-o|--output|no, required or optional value|kind of value|summary
set -g __ownperf_flags (string split \n -- @FLAGS@)

function __ownperf_run
    set -l program (string replace -r '^~' $HOME -- (commandline -opc)[1])
    command -q $program; and command $program $argv 2>/dev/null
end

# Recordings, or else the directories that may lead to one.
function __ownperf_recordings -a typed
    set -l directories (__fish_complete_directories $typed | string split -f 1 \t)
    set -l found
    for directory in $directories
        set -l pieces $directory/piece-*
        if test -f $directory/metadata; or set -q pieces[1]
            set -a found (string trim -r -c / -- $directory)\trecording
        end
    end
    set -q found[1]; or set found $directories
    string join \n -- $found
end

function __ownperf_value -a kind typed
    set -l words (string split ' ' -- $kind)[2..]
    switch "$kind"
        case 'words*'
            string join \n -- $words
        case 'output*' # after a dot, the words are the extensions
            set -l stem (string replace -rf '^((?:.*/)?[^./]*)\.[^/]*$' '$1' -- $typed)
            string join \n -- $stem$words
            __fish_complete_path $typed
        case 'recording*'
            __ownperf_recordings $typed
        case directory
            __fish_complete_directories $typed
        case file
            __fish_complete_path $typed
        case process
            __fish_complete_pids
        case group
            __fish_complete_groups
        case event
            set -l before (string replace -r '[^,]*$' '' -- $typed)
            set -l usable (__ownperf_run list | sed '/^$/,$d' | string match -r '(?<=^  )\S+')
            string join \n -- "$before"$usable
    end
end

# The fields of a flag as it was typed, a line for each.
function __ownperf_look_up -a subcommand flag
    string match -- "$subcommand|*" $__ownperf_flags | string match -e -- "|$flag|" |
        string split '|'
end

function __ownperf_complete
    set -l words (commandline -opc)
    set -l typed (commandline -ct)
    if not set -q words[2]
        string replace -r '\|\w+\|' '\t' -- $__ownperf_subcommands
        string match -q -- '-*' $typed; and string join \n -- --help --version
        return
    end

    set -l subcommand $words[2]
    set -l operands (string match -- "$subcommand|*" $__ownperf_subcommands | string split -f 2 '|')
    set -l flag # the one that waits for its value
    set -e words[1..2]
    while set -q words[1]
        if set -q flag[1]
            set flag
        else if test "$words[1]" = --; or not string match -q -- '-*' $words[1]
            test "$operands" = command; and break
        else
            set flag (__ownperf_look_up $subcommand $words[1])
            test "$flag[4]" = required; or set flag
        end
        set -e words[1]
    end

    if set -q flag[1]
        __ownperf_value $flag[5] $typed
    else if set -q words[1]; or begin
            test "$operands" = command; and not string match -q -- '-*' $typed
        end
        test "$words[1]" = --; and set -e words[1]
        complete -C (string join ' ' -- (string escape -- $words) $typed)
    else if set -l parts (string split -m 1 = -- (string match -- '--*=*' $typed))
        set flag (__ownperf_look_up $subcommand $parts[1])
        set -l values (__ownperf_value "$flag[5]" "$parts[2]")
        string join \n -- $parts[1]=$values
    else if string match -q -- '-*' $typed
        string match -- "$subcommand|*" $__ownperf_flags |
            string replace -r '^\w+\|[^|]*\|([^|]*)\|\w+\|[^|]*\|' '$1\t'
    else
        __ownperf_value "$operands" $typed
    end
end

complete -c ownperf -f -a '(__ownperf_complete)'
