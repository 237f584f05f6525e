# bloomgate as a sidecar that the app cannot ignore, for Kubernetes 1.29 or later.
#
# The first init container sends all the pod's TCP to the proxy, so the app needs no settings. It needs NET_ADMIN,
# which the "baseline" and "restricted" pod security levels forbid. Where those hold, use gateway.yaml.
apiVersion: v1
kind: ConfigMap
metadata:
  name: app-filter
data:
  bloomgate.toml: |
    [[listener]]
    address = "[::]:3130"
    kind = "transparent"

    [guard]
    # The pod's own addresses may be public ones. No other machine's connection gets in by either listener.
    clients = ["0.0.0.0/0", "::/0"]
    # Ports that browsers refuse are closed unless they are named here.
    allow_ports = [22]

    [[list]]
    path = "blocked.txt"
  blocked.txt: |
    blocked.test
---
apiVersion: v1
kind: Pod
metadata:
  name: app
  annotations:
    prometheus.io/scrape: "true"
    prometheus.io/port: "3129"
spec:
  securityContext:
    fsGroup: 65532
    seccompProfile: { type: RuntimeDefault }
  initContainers:
    - name: capture
      image: registry.example/bloomgate:0.1.0
      args: [capture, --port, "3130", --except-uid, "65532"]
      securityContext:
        runAsUser: 0
        readOnlyRootFilesystem: true
        allowPrivilegeEscalation: false
        capabilities: { drop: [ALL], add: [NET_ADMIN] }
    - name: bloomgate
      image: registry.example/bloomgate:0.1.0
      restartPolicy: Always
      env:
        - { name: BLOOMGATE_LISTEN, value: "127.0.0.1:3128" }
      # The kubelet probes the pod's address, so the admin listener stays on all addresses.
      ports:
        - { name: admin, containerPort: 3129 }
      # Only this probe holds the app back until the lists are in force.
      startupProbe:
        httpGet: { path: /readyz, port: admin }
        periodSeconds: 1
        failureThreshold: 300
      livenessProbe:
        httpGet: { path: /healthz, port: admin }
      resources:
        requests: { cpu: 10m, memory: 32Mi }
        limits: { memory: 192Mi }
      securityContext:
        runAsUser: 65532
        runAsNonRoot: true
        readOnlyRootFilesystem: true
        allowPrivilegeEscalation: false
        capabilities: { drop: [ALL] }
      volumeMounts:
        - { name: state, mountPath: /var/lib/bloomgate }
        # Without subPath, which would stop updates from arriving.
        - { name: config, mountPath: /etc/bloomgate, readOnly: true }
  containers:
    - name: app
      image: registry.example/your-app:1
      securityContext:
        # Any user but the proxy's, whose connections are not captured.
        runAsUser: 1000
        runAsNonRoot: true
        allowPrivilegeEscalation: false
        capabilities: { drop: [ALL] }
  volumes:
    - { name: state, emptyDir: {} }
    - { name: config, configMap: { name: app-filter } }
