#!/bin/bash
# For Epilog= in slurm.conf: ends the trace that prolog.sh began. It always succeeds.
export PATH=/usr/local/bin:/usr/bin:/bin
results=/var/log/ncclbpf
name=$SLURM_JOB_ID.$SLURMD_NODENAME
lock=/run/ncclbpf/$name

[ -e "$lock" ] || exit 0
# While the lock is held the tracer lives, so the pid is still its own.
if ! flock --nonblock "$lock" true; then
	kill "$(cat "$lock")"
	flock --wait 30 "$lock" true
fi
rm -f "$lock"
# A job without NCCL leaves nothing behind. A tracer that failed leaves its messages.
if [ ! -s "$results/$name.json" ] && grep -q 'no NCCL' "$results/$name.log"; then
	rm -f "$results/$name.json" "$results/$name.log"
fi
exit 0
