#!/bin/bash
# For Epilog= in slurm.conf: ends the trace that prolog.sh began, and starts verdict.sh.
# It always succeeds, and does not wait for the verdict.
# shellcheck source=scripts/deploy/slurm/settings.sh
. "${0%/*}/settings.sh" || exit 0
name=$SLURM_JOB_ID.$SLURMD_NODENAME
lock=/run/ncclbpf/$name

if [ -e "$lock" ]; then
	# While the lock is held the tracer lives, so the pid is still its own.
	if ! flock --nonblock "$lock" true; then
		kill "$(cat "$lock")"
		flock --wait 30 "$lock" true
	fi
	rm -f "$lock"
	# A job without NCCL leaves nothing behind. A tracer that failed leaves its messages.
	if [ ! -s "$results/$name.json" ] && grep -q 'no NCCL' "$results/$name.log"; then
		rm -f "$results/$name.json" "$results/$name.log"
		exit 0
	fi
fi
# Only the job's first node goes on, so that a large job does not swamp the controller.
if [ -z "${SLURM_JOB_NODELIST:-}" ] ||
	[ "$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)" = "$SLURMD_NODENAME" ]; then
	start_apart "${0%/*}/verdict.sh" "$SLURM_JOB_ID" "$SLURMD_NODENAME" </dev/null >/dev/null 2>&1
fi
exit 0
