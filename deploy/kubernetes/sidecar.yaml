# bloomgate as a native sidecar, for Kubernetes 1.29 or later.
#
# This filters an app that obeys its proxy variables. It does not confine one: containers in a pod
# share a network, so the app can ignore the proxy. To enforce the rules, use gateway.yaml.
apiVersion: v1
kind: ConfigMap
metadata:
  name: app-blocklists
data:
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
    runAsNonRoot: true
    runAsUser: 65532
    fsGroup: 65532
    seccompProfile: { type: RuntimeDefault }
  initContainers:
    - name: bloomgate
      image: registry.example/bloomgate:0.1.0
      restartPolicy: Always
      env:
        - { name: BLOOMGATE_LISTEN, value: "127.0.0.1:3128" }
        - { name: BLOOMGATE_LISTS, value: /lists }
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
        readOnlyRootFilesystem: true
        allowPrivilegeEscalation: false
        capabilities: { drop: [ALL] }
      volumeMounts:
        - { name: state, mountPath: /var/lib/bloomgate }
        # Without subPath, which would stop updates from arriving.
        - { name: lists, mountPath: /lists, readOnly: true }
  containers:
    - name: app
      image: registry.example/your-app:1
      env:
        - { name: http_proxy, value: "http://127.0.0.1:3128" }
        - { name: https_proxy, value: "http://127.0.0.1:3128" }
        - { name: no_proxy, value: "localhost,127.0.0.1,.svc,.cluster.local" }
      securityContext:
        allowPrivilegeEscalation: false
        capabilities: { drop: [ALL] }
  volumes:
    - { name: state, emptyDir: {} }
    - { name: lists, configMap: { name: app-blocklists } }
