#!/bin/bash
# Gathers the records of a Slurm job that has just ended. If it hung or died, this leaves the verdict
# beside its output, and drains the hosts at fault if the site has asked for that. It needs jq.
#
#   verdict.sh JOB [NODE]     as root. With NODE, it does nothing unless that is the job's first
set -euo pipefail
# shellcheck source=scripts/deploy/slurm/settings.sh
. "${0%/*}/settings.sh"
job=${1:-} node=${2:-}
if ! [[ $job =~ ^[0-9]+$ ]]; then
	echo "usage: ${0##*/} JOB [NODE]" >&2
	exit 2
fi

# The job's name and comment are its user's text, and can imitate any field of `scontrol show job`.
field() {
	squeue --noheader --states=all --jobs="$job" --Format="$1:" | head -n 1
}

nodes=$(field NodeList)
mapfile -t hosts < <(scontrol show hostnames "$nodes")
[ -z "$node" ] || [ "${hosts[0]}" = "$node" ] || exit 0
user=$(field UserName)
output=$(field STDOUT)
[ -z "$node" ] || sleep "$settle_seconds"

umask 077
gathered=$(mktemp)
trap 'rm -f "$gathered"' EXIT
select="find $(printf %q "$records") -type f -name '*.jsonl*' -print0 |
	xargs -0r zgrep -lE '\"job(_number)?\":\"$job\"' | xargs -d '\n' -r gzip -cdf"
if [ "$records_are_shared" = yes ] || [ "${#hosts[@]}" = 1 ]; then
	bash -c "$select" >"$gathered" || true
else
	# pdsh's complaints name a host that has died.
	pdsh -f 256 -u 120 -w "$nodes" "$select" >"$gathered" 2>&1 || true
fi
latest=$({ ncclbpf diagnose -j --job "$job" "$gathered" 2>/dev/null || true; } |
	jq -cs 'map(select(.type == "verdict" and .fault))[0] // empty')
[ -n "$latest" ] || exit 0

# The user chose that path, so only the user writes to it.
[[ $output == /* && $output != *%* && $output != /dev/* ]] || output=$(field WorkDir)/slurm-$job.out
# shellcheck disable=SC2016
{ ncclbpf diagnose --job "$job" "$gathered" 2>&1 || true; } |
	timeout 60 setpriv --reuid="$user" --regid="$(id -g "$user")" --init-groups \
		sh -c 'cat >"$0"' "${output%.out}.ncclbpf.txt" || true

# A job's own environment can claim any id, so only a cgroup's word leads to a drain.
[ "$drain" = yes ] || exit 0
jq -r --arg job "$job" --arg sluid "${SLURM_JOB_SLUID:-}" '
	select(.action == "drain" and .job_source == "cgroup" and (.job == $job or .job == $sluid))
	| .hosts[]' <<<"$latest" |
	{ grep -xFf <(printf '%s\n' "${hosts[@]}") || true; } |
	while read -r host; do
		scontrol update nodename="$host" state=drain \
			reason="ncclbpf: $(jq -r .verdict <<<"$latest") in job $job"
	done
