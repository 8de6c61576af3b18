# Set `image` to where you pushed the Dockerfile's image, then: kubectl apply -f daemonset.yaml
apiVersion: v1
kind: Namespace
metadata:
  name: ncclbpf
  labels:
    pod-security.kubernetes.io/enforce: privileged # for hostPID
---
# It goes before other waiting pods, and never evicts a job to get its place.
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: ncclbpf
value: 1000000
preemptionPolicy: Never
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: ncclbpf
  namespace: ncclbpf
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: ncclbpf
  updateStrategy:
    rollingUpdate:
      maxUnavailable: 10%
  template:
    metadata:
      labels:
        app.kubernetes.io/name: ncclbpf
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9757"
    spec:
      hostPID: true
      automountServiceAccountToken: false
      nodeSelector:
        kubernetes.io/os: linux
      priorityClassName: ncclbpf
      tolerations:
        - operator: Exists # GPU pools have taints of many names
      volumes:
        - name: records
          hostPath: { path: /var/lib/ncclbpf, type: DirectoryOrCreate }
      containers:
        - name: ncclbpf
          image: ncclbpf:0.2.0
          # Listen on "[::]:9757" in an IPv6 cluster. In a large one, add --metrics lean.
          args: [serve, --listen, ":9757", --record, /var/lib/ncclbpf]
          volumeMounts:
            - { name: records, mountPath: /var/lib/ncclbpf }
          env:
            - name: NCCLBPF_HOST
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
          ports:
            - { name: metrics, containerPort: 9757 }
          readinessProbe:
            httpGet: { path: /healthz, port: metrics }
          livenessProbe:
            httpGet: { path: /healthz, port: metrics }
            initialDelaySeconds: 30
            periodSeconds: 30
            timeoutSeconds: 10
          # No CPU limit: a throttled tracer takes its probes out late, and the job pays.
          # It requests nothing, so that it fits on a node that a job already fills.
          resources:
            requests: { cpu: "0", memory: "0" }
            limits: { memory: 4Gi }
          securityContext:
            runAsUser: 0
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              # CRI-O's seccomp profile allows perf_event_open only with PERFMON.
              add: [SYS_ADMIN, SYS_PTRACE, DAC_READ_SEARCH, PERFMON]
            seccompProfile:
              type: RuntimeDefault
            # The default profiles forbid reading the processes of other containers.
            appArmorProfile: # from Kubernetes 1.30
              type: Unconfined
            seLinuxOptions:
              type: spc_t
