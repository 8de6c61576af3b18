# Set `image` to where you pushed the Dockerfile's image, then: kubectl apply -f daemonset.yaml
apiVersion: v1
kind: Namespace
metadata:
  name: ncclbpf
  labels:
    pod-security.kubernetes.io/enforce: privileged # for hostPID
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
      tolerations:
        - { key: nvidia.com/gpu, operator: Exists, effect: NoSchedule }
        - { key: amd.com/gpu, operator: Exists, effect: NoSchedule }
      containers:
        - name: ncclbpf
          image: ncclbpf:0.1.0
          args: [serve, --listen, ":9757"] # "[::]:9757" in an IPv6 cluster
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
          resources:
            requests: { cpu: 50m, memory: 256Mi }
            limits: { memory: 4Gi }
          securityContext:
            runAsUser: 0
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              add: [SYS_ADMIN, SYS_PTRACE, DAC_READ_SEARCH]
            seccompProfile:
              type: RuntimeDefault
            # The default profiles forbid reading the processes of other containers.
            appArmorProfile: # from Kubernetes 1.30
              type: Unconfined
            seLinuxOptions:
              type: spc_t
