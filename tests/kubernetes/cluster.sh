#!/bin/bash
# Starts a Kubernetes of one node inside a throwaway node of tests/e2e/node.py.
#   cluster.sh PROGRAMS NCCLBPF    the folder with kubelet, etcd and the rest; the static program
set -euo pipefail
export PATH=$1:$PATH KUBECONFIG=/run/kubernetes/config
address=10.88.0.1

mount --make-rshared /
for folder in /var/lib/containerd /var/lib/kubelet /var/log /var/lib/ncclbpf; do
	mount -m -t tmpfs -o mode=755 none "$folder"
done
# Only the network's settings belong to this node. The kernel's own stay read-only.
mount -m -t proc proc /run/proc
mount --bind /run/proc/sys/net /proc/sys/net
umount /run/proc
ln -s null /dev/kmsg
ip link add name cni0 up type bridge
ip address add $address/24 dev cni0
ip route add default via 10.88.0.254
mkdir -p /run/kubernetes /etc/cni/net.d
cd /run/kubernetes

# The kubelet would change these for the whole machine, so it gets plain files that have its values.
for setting in vm/overcommit_memory=1 kernel/panic=10 kernel/panic_on_oops=1; do
	copy=$(mktemp)
	echo "${setting#*=}" >"$copy"
	mount --bind "$copy" "/proc/sys/${setting%=*}"
done

start() {
	setsid "$@" </dev/null >"${1##*/}.log" 2>&1 &
}

await() {
	for _ in $(seq 60); do
		"$@" >/dev/null 2>&1 && return
		sleep 0.5
	done
	tail -n 15 ./*.log
	echo "gave up waiting for: $*"
	return 1
}

# An image of one layer, in the format of `docker save`.
import_image() {
	local name=$1 root=$2 entry=$3
	tar -C "$root" -cf layer.tar .
	jq -n --argjson entry "$entry" --arg layer "sha256:$(sha256sum layer.tar | cut -d' ' -f1)" \
		--arg machine "$(dpkg --print-architecture)" '{os: "linux", architecture: $machine,
		config: {Entrypoint: $entry}, rootfs: {type: "layers", diff_ids: [$layer]}}' >image.json
	jq -n --arg name "$name" '[{Config: "image.json", RepoTags: [$name], Layers: ["layer.tar"]}]' >manifest.json
	tar -cf - manifest.json image.json layer.tar | ctr -n k8s.io images import - >/dev/null
}

cat >/etc/cni/net.d/bridge.conflist <<END
{"cniVersion": "0.4.0", "name": "pods", "plugins": [{"type": "bridge", "bridge": "cni0",
 "ipam": {"type": "host-local", "subnet": "10.88.0.0/24", "rangeStart": "10.88.0.2"}}]}
END
cat >containerd.toml <<END
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "docker.io/library/busybox:local"
restrict_oom_score_adj = true
disable_apparmor = true
cni.bin_dir = "/usr/lib/cni"
END
start containerd --config containerd.toml
start etcd --data-dir etcd --unsafe-no-fsync

token=$(od -An -N16 -tx1 /dev/urandom | tr -d ' ')
echo "$token,admin,admin,system:masters" >tokens.csv
openssl genrsa -out accounts.key 2048 2>/dev/null
start kube-apiserver --etcd-servers http://127.0.0.1:2379 --cert-dir certs --token-auth-file tokens.csv \
	--service-account-key-file accounts.key --service-account-signing-key-file accounts.key \
	--service-account-issuer https://localhost --service-cluster-ip-range 10.89.0.0/24 \
	--advertise-address $address --allow-privileged --kubelet-preferred-address-types InternalIP
await test -s certs/apiserver.crt
{
	kubectl config set-cluster test --server https://$address:6443 --certificate-authority certs/apiserver.crt
	kubectl config set-credentials admin --token "$token"
	kubectl config set-context test --cluster test --user admin
	kubectl config use-context test
} >/dev/null

await ctr version
install -D /bin/busybox busybox-root/bin/busybox
import_image busybox:local busybox-root '["/bin/busybox", "sleep", "inf"]'
install -D "$2" ncclbpf-root/usr/bin/ncclbpf
import_image "ncclbpf:$("$2" --version | cut -d' ' -f2)" ncclbpf-root '["/usr/bin/ncclbpf"]'

await kubectl get --raw /readyz
start kube-controller-manager --kubeconfig "$KUBECONFIG" --leader-elect=false --secure-port 0 \
	--service-account-private-key-file accounts.key --root-ca-file certs/apiserver.crt
start kube-scheduler --kubeconfig "$KUBECONFIG" --leader-elect=false --secure-port 0
cat >kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
cgroupDriver: cgroupfs
failCgroupV1: false
failSwapOn: false
makeIPTablesUtilChains: false
localStorageCapacityIsolation: false
evictionHard: {memory.available: 1Mi}
imageGCHighThresholdPercent: 100
# So that it goes on where it may not lower its OOM score.
featureGates: {KubeletInUserNamespace: true}
END
start kubelet --kubeconfig "$KUBECONFIG" --config kubelet.yaml --node-ip $address
await kubectl wait --for condition=Ready node --all --timeout 1s
await kubectl get serviceaccount default
