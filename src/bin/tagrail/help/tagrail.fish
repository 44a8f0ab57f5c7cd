# Completes tagrail, mpiexec and mpirun in fish. To load it: tagrail completions fish | source

function __tagrail_complete
    set -l current (commandline -ct)
    set -l answer (tagrail suggest -- (commandline -opc) "$current" 2>/dev/null)
    string join \n -- $answer[2..]
    switch "$answer[1]"
        case files ''
            # For a command that has no completions, fish offers files.
            complete -C "__tagrail_none $current"
        case directories
            __fish_complete_directories "$current"
        case programs
            test -n "$current"; and complete -C "$current"
            complete -C "__tagrail_none $current"
    end
end

for name in tagrail mpiexec mpirun mpiexec.tagrail mpirun.tagrail
    complete -c $name -f -a '(__tagrail_complete)'
end
