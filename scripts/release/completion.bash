# Completion for ncclbpf. It reads --help, so it is never out of step with the program.

# Sets COMPREPLY to those of the words on standard input that begin as the current one does.
_ncclbpf_offer() {
	local word
	while read -r word; do
		[[ $word == "$current"* ]] && COMPREPLY+=("${1-}$word")
	done
	return 0
}

# After the last comma of a list.
_ncclbpf_offer_item() {
	local before=${current%"${current##*,}"}
	current=${current##*,}
	_ncclbpf_offer "$before"
}

_ncclbpf_commands() {
	"$program" --help | sed -n 's/^  \([a-z]\+\)   *[A-Z].*/\1/p'
}

_ncclbpf_verbs() {
	"$program" counters --help | sed -n 's/.*: *ncclbpf counters \([a-z]\+\).*/\1/p'
}

_ncclbpf() {
	local program=${1/#\~/$HOME} current=${COMP_WORDS[COMP_CWORD]} previous=${COMP_WORDS[COMP_CWORD - 1]}
	local command=("${COMP_WORDS[1]}") help value=
	COMPREPLY=()

	if ((COMP_CWORD == 1)); then
		_ncclbpf_offer < <(_ncclbpf_commands && printf '%s\n' help version --help --version)
		return
	fi
	if [ "${command[0]}" = help ]; then
		((COMP_CWORD == 2)) && _ncclbpf_offer < <(_ncclbpf_commands)
		((COMP_CWORD == 3)) && [ "$previous" = counters ] && _ncclbpf_offer < <(_ncclbpf_verbs)
		return 0
	fi
	if [ "${command[0]}" = counters ]; then
		if ((COMP_CWORD == 2)); then
			_ncclbpf_offer < <(_ncclbpf_verbs)
			return
		fi
		command+=("${COMP_WORDS[2]}")
	fi
	if [[ " ${COMP_WORDS[*]:0:COMP_CWORD} " == *" -- "* ]]; then
		[ "$previous" = -- ] && _ncclbpf_offer < <(compgen -c -- "$current")
		return 0
	fi

	# Bash splits --output=FILE into three words.
	[ "$current" = = ] && current=
	[ "$previous" = = ] && previous=${COMP_WORDS[COMP_CWORD - 2]}
	help=$("$program" "${command[@]}" --help 2>/dev/null | grep -E '^  (-., |    )--')
	[[ $previous =~ ^--?[A-Za-z-]+$ && $help =~ \ $previous(,\ --[a-z-]+)?=([A-Z]+) ]] &&
		value=${BASH_REMATCH[2]}

	case $value in
	PID) _ncclbpf_offer_item < <(cd /proc && printf '%s\n' [0-9]*) ;;
	NAME) _ncclbpf_offer_item < <("$program" counters list -j | sed -n 's/.*"name":"\([^"]*\)".*/\1/p') ;;
	SECONDS | MS | DAYS) [[ $current =~ ^[0-9.]+$ ]] && COMPREPLY=("$current"{ms,s,m,h,d}) ;;
	'') [[ $current == -* ]] && _ncclbpf_offer < <(sed -E 's/^.{6}(--[a-z-]+).*/\1/' <<<"$help") ;;
	esac
	return 0
}

# With nothing offered, bash offers files.
complete -o default -F _ncclbpf ncclbpf
