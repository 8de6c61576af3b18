#!/bin/bash
# Looks at a running job on all its nodes. Run it as root, on a host that reaches them with pdsh.
set -euo pipefail

usage() {
	cat >&2 <<-END
		usage: ${0##*/} diagnose JOB [SECONDS]   which rank hangs it?
		       ${0##*/} report JOB [SECONDS]     why is it slow?
	END
	exit 2
}

verb=${1:-} job=${2:-} seconds=${3:-10}
[[ $verb =~ ^(diagnose|report)$ && $job =~ ^[0-9]+([_+][0-9]+)?$ && $seconds =~ ^[0-9]+$ ]] || usage

# A task of an array has a number of its own, and that is the one in its cgroup.
mapfile -t found < <(squeue --noheader --states=running --jobs="$job" --format='%A %N')
if [ ${#found[@]} != 1 ]; then
	echo "${0##*/}: $job names ${#found[@]} running jobs; give one that squeue lists" >&2
	exit 1
fi
read -r id nodes <<<"${found[0]}"

if [ "$verb" = diagnose ]; then
	remote="ncclbpf snapshot --job $id --wait $seconds"
else
	remote="ncclbpf attach --job $id -d $seconds -j --per-thread"
fi
# All nodes at once, so that they show the same seconds. pdsh's complaints name those that fail.
count=$(scontrol show hostnames "$nodes" | wc -l)
{ pdsh -f "$count" -u $((seconds + 60)) -w "$nodes" "$remote" 2>&1 || true; } | ncclbpf "$verb" -
