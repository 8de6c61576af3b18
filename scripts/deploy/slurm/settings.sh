# shellcheck shell=bash disable=SC2034
# What the other scripts here share. A site changes these in /etc/default/ncclbpf-slurm.
export PATH=/usr/local/bin:/usr/bin:/bin
# Each job's summary for `ncclbpf report`.
results=/var/log/ncclbpf
# The folder of --record, on local or shared storage. With `serve`, give its folder here.
records=/var/log/ncclbpf/records
# "yes" if all nodes share that folder. Otherwise the records are gathered with pdsh.
records_are_shared=no
# "no" where `serve` runs, so that the prolog starts no second tracer.
trace_jobs=yes
# "yes" to drain the hosts of a verdict whose action is "drain".
drain=no
# For how many seconds the verdict waits for the other nodes' epilogs.
settle_seconds=10

site=${NCCLBPF_SLURM_SETTINGS:-/etc/default/ncclbpf-slurm}
# shellcheck source=/dev/null
[ ! -r "$site" ] || . "$site"

# Starts a command that outlives the script. Slurm kills the script's process group, and with
# PrologFlags=RunInJob its whole cgroup, so systemd takes the command where it is there.
start_apart() {
	local scope=() tries=0 ours
	[ ! -d /run/systemd/system ] || scope=(systemd-run --quiet --collect --scope)
	ours=$(cat "/proc/$$/cgroup")
	setsid "${scope[@]}" "$@" &
	while [ "$(ps -o pgid= -p $!)" = "$(ps -o pgid= -p $$)" ] ||
		{ [ ${#scope[@]} != 0 ] && [ "$(cat "/proc/$!/cgroup")" = "$ours" ] && ((tries++ < 200)); }; do
		sleep 0.01
	done 2>/dev/null
}
