# Completion for ownperf. Subcommands, options and events come from the command itself, and an
# option's kind of value from the word that follows it in --help.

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

# After a dot, the extensions that --help names.
function __ownperf_output -a subcommand typed
    set -l stem (string replace -rf '^((?:.*/)?[^./]*)\.[^/]*$' '$1' -- $typed)
    set -l extensions (__ownperf_run $subcommand --help | string match -ra '(?<= )\.[a-z][a-z.]+')
    string join \n -- $stem$extensions
    __fish_complete_path $typed
end

function __ownperf_value -a subcommand long kind typed
    switch "$long $kind"
        case '--by *'
            string join \n function program
            contains top (commandline -opc); and string join \n process thread unit
            test $subcommand = report; and string join \n line file module
        case '--measure *'
            string join \n cpu off_cpu wall peak live allocated allocations lock-wait lock-blame
        case '--engine *'
            string join \n auto perf timer paced
        case '--kernel-trace *'
            string join \n pt samples
        case '--output DIR'
            __ownperf_recordings $typed
        case '--output FILE'
            __ownperf_output $subcommand $typed
        case '* DIR' '--cgroup *'
            __fish_complete_directories $typed
        case '* FILE' '* PATH'
            __fish_complete_path $typed
        case '* PID'
            __fish_complete_pids
        case '* GROUP'
            __fish_complete_groups
        case '* EVENT' '* EVENTS'
            set -l before (string replace -r '[^,]*$' '' -- $typed)
            set -l usable (__ownperf_run list | sed '/^$/,$d' | string match -r '(?<=^  )\S+')
            string join \n -- "$before"$usable
    end
end

# A line for each option, with tabs between its short form, long form, kind and description.
function __ownperf_options -a subcommand
    set -l pattern '^ +(?:(-.), )?(--[a-z-]+)(?:(\[=\S*)| ([A-Z]+))? +(.*)'
    set -l help (__ownperf_run $subcommand --help) '  -h, --help  list the options'
    test $subcommand = serve; and set -a help (__ownperf_run record --help)
    string replace -ra '\n {8,}' ' ' -- (string join \n -- $help | string collect) |
        string replace -rf $pattern '$1\t$2\t$3$4\t$5'
end

function __ownperf_complete
    set -l words (commandline -opc)
    set -l typed (commandline -ct)
    if not set -q words[2]
        __ownperf_run --help | string replace -rf '^  ([a-z]+) +' '$1\t'
        string match -q -- '-*' $typed; and string join \n -- --help --version
        return
    end

    set -l subcommand $words[2]
    set -l options (__ownperf_options $subcommand)
    set -l option # the one that waits for its value
    set -e words[1..2]
    while set -q words[1]
        if set -q option[1]
            set option
        else if test "$words[1]" = --; or not string match -q -- '-*' $words[1]
            contains $subcommand record serve stat top; and break
        else
            set -l name (string escape --style regex -- $words[1])
            set option (string match -re -- "^(|.*\t)$name\t(\S*\t)?[A-Z]+\t" $options |
                string split \t)
        end
        set -e words[1]
    end

    if set -q option[1]
        __ownperf_value $subcommand $option[2..3] $typed
    else if set -q words[1]; or begin
            contains $subcommand record serve stat top; and not string match -q -- '-*' $typed
        end
        test "$words[1]" = --; and set -e words[1]
        complete -C (string join ' ' -- (string escape -- $words) $typed)
    else if set -l parts (string split -m 1 = -- (string match -- '--*=*' $typed))
        set option (string match -e -- \t$parts[1]\t $options | string split \t)
        set -l values (__ownperf_value $subcommand "$option[2]" "$option[3]" "$parts[2]")
        string join \n -- $parts[1]=$values
    else if string match -q -- '-*' $typed
        string replace -r '^\S*\t(\S+)\t\S*\t' '$1\t' -- $options
    else if test $subcommand = import
        __fish_complete_path $typed
    else if contains $subcommand report annotate export diff decode repair
        __ownperf_recordings $typed
    end
end

complete -c ownperf -f -a '(__ownperf_complete)'
