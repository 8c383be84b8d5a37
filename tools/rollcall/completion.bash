# shellcheck shell=bash
# Completes rollcall's subcommands, options and values. Parses `--help`, so it is never stale.

# Adds each argument that starts with the part of $current after its last comma to COMPREPLY.
_rollcall_add_completions() {
  local prefix=${current%"${current##*,}"} word
  for word in "$@"; do
    # Member names come from other nodes, so quote them to prevent shell expansion.
    [[ $word != "${current##*,}"* ]] || COMPREPLY+=("$prefix$(printf %q "$word")")
  done
}

_rollcall_add_lines() {
  local lines
  mapfile -t lines
  _rollcall_add_completions "${lines[@]}"
}

# Prints the first column of a table from the agent that --socket selects.
_rollcall_query_agent() {
  local i socket=()
  for ((i = 1; i < ${#words[@]} - 1; i++)); do
    [[ ${words[i]} != --socket ]] || socket=(--socket "${words[i + 1]}")
  done
  timeout 2 "$program" "$@" "${socket[@]}" 2>/dev/null | awk -F '  +' 'NR > 1 { print $1 }'
}

_rollcall() {
  local program=${1/#\~/$HOME} current=${2#=} words=() word subcommand=() metavar
  COMPREPLY=()
  for word in "${COMP_WORDS[@]:0:COMP_CWORD}"; do [[ $word == = ]] || words+=("$word"); done
  local previous=${words[-1]}

  if ((${#words[@]} == 1)); then
    _rollcall_add_lines < <("$program" --help | awk '/^  / && !seen[$1]++ { print $1 }')
    [[ $current != -* ]] || _rollcall_add_completions --help --version
    return
  fi
  subcommand=("${words[1]}")
  if [[ ${subcommand[0]} == key ]]; then
    if ((${#words[@]} == 2)); then
      _rollcall_add_lines < <("$program" key --help | awk '/^  key / { print $2 }')
      return
    fi
    subcommand+=("${words[2]}")
  fi
  if [[ $previous == -- && ${subcommand[0]} == run ]]; then
    _rollcall_add_lines < <(compgen -c -- "$current")
    return
  fi
  # If COMPREPLY is empty, bash completes file names.
  [[ " ${words[*]} " != *" -- "* ]] || return 0

  metavar=$("$program" "${subcommand[@]}" --help 2>/dev/null |
    awk -F '  +' -v option="$previous" 'split($2, part, " ") == 2 && part[1] == option { print part[2] }')
  case $metavar in
    STATE,...) _rollcall_add_completions missing alive suspect failed left ;;
    EVENT,...)
      _rollcall_add_completions joined suspect cleared failed left recovered updated rail \
        message isolated connected gap synced agent-lost
      ;;
    REASON,...)
      _rollcall_add_completions crashed unreachable stalled restarted exited launch-failed hung \
        agent-lost node-failed
      ;;
    LOCK) _rollcall_add_lines < <(_rollcall_query_agent locks) ;;
    [[:lower:]]*\|*) _rollcall_add_lines <<<"${metavar//|/$'\n'}" ;;
    ?*) ;;
    *)
      if [[ $current == -* ]]; then
        _rollcall_add_lines < <("$program" "${subcommand[@]}" --help 2>/dev/null |
          sed -En 's/^  (-.,)?(--[a-z0-9-]+).*/\2/p')
      elif [[ ${subcommand[*]} == forget ]]; then
        _rollcall_add_lines < <(_rollcall_query_agent members --state failed,left,missing)
      fi
      ;;
  esac
}

complete -o default -F _rollcall rollcall
