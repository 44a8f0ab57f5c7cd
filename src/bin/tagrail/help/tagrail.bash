# Completes tagrail, mpiexec and mpirun in bash. To load it: source <(tagrail completions bash)
# shellcheck shell=bash

_tagrail() {
  local line=${COMP_LINE:0:COMP_POINT} words answer word
  # COMP_WORDS is also cut at = and :, which many values hold. The dot keeps an empty last word.
  # shellcheck disable=SC2162 # a backslash keeps a blank inside its word
  IFS=$' \t\n' read -a words <<<"$line."
  words[-1]=${words[-1]%.}
  mapfile -t answer < <(tagrail suggest -- "${words[@]}" 2>/dev/null)

  COMPREPLY=()
  # Bash replaces only the end of the word, $2.
  for word in "${answer[@]:1}"; do
    word=${word%%$'\t'*}
    COMPREPLY+=("${word#"${words[-1]%"$2"}"}")
  done
  case ${answer[0]-files} in
    files) compopt -o default ;;
    directories) compopt -o dirnames ;;
    programs)
      compopt -o default
      if [[ $2 && $2 != */* ]]; then
        compopt -o filenames
        mapfile -t COMPREPLY < <(compgen -c -f -- "$2")
      fi
      ;;
  esac
}

complete -F _tagrail tagrail mpiexec mpirun mpiexec.tagrail mpirun.tagrail
