#compdef tagrail mpiexec mpirun mpiexec.tagrail mpirun.tagrail
# Put this on $fpath as _tagrail, or load it after compinit: source <(tagrail completions zsh)

_tagrail() {
  local -a answer offers
  answer=("${(@f)$(tagrail suggest -- "${(@)words[1,CURRENT-1]}" "$PREFIX" 2>/dev/null)}")
  offers=("${(@)answer[2,-1]//:/\\:}")
  offers=("${(@)offers/$'\t'/:}")
  case ${answer[1]:-files} in
    files) compset -P 1 '-*='; _files ;;
    directories) compset -P 1 '-*='; _files -/ ;;
    programs) _alternative 'commands:program:_command_names -e' 'files:file:_files' ;;
    *) offers=(${offers%:}); _describe -t values tagrail offers ;;
  esac
}

if [[ $funcstack[1] == _tagrail ]]; then
  _tagrail "$@"
else
  compdef _tagrail tagrail mpiexec mpirun mpiexec.tagrail mpirun.tagrail
fi
