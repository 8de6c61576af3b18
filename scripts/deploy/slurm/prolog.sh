#!/bin/bash
# For Prolog= in slurm.conf: traces each job on this node until epilog.sh ends that.
# It always succeeds, since Slurm drains a node whose prolog fails.
export PATH=/usr/local/bin:/usr/bin:/bin
results=/var/log/ncclbpf
name=$SLURM_JOB_ID.$SLURMD_NODENAME

umask 027
mkdir -p "$results" /run/ncclbpf || exit 0
# In a session of its own, as Slurm kills the prolog's process group. The tracer holds the lock.
exec 9>"/run/ncclbpf/$name" && flock --nonblock 9 || exit 0
NCCLBPF_HOST=$SLURMD_NODENAME setsid ncclbpf attach --job "$SLURM_JOB_ID" --budget 0.25 \
	--per-thread -j </dev/null >>"$results/$name.json" 2>>"$results/$name.log" &
echo $! >&9
# Slurm kills the group as soon as we exit, which must not be before the tracer has left it.
while [ "$(ps -o pgid= -p $!)" = "$(ps -o pgid= -p $$)" ]; do sleep 0.01; done
exit 0
