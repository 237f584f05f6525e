# bloomgate as the only way out of a namespace. Apply it there, and give each app
# http_proxy=http://bloomgate:3128 and https_proxy=http://bloomgate:3128.
#
# Replicas share nothing. The cluster's network plugin must enforce NetworkPolicy.
apiVersion: v1
kind: ConfigMap
metadata:
  name: bloomgate
data:
  # A change to a list takes effect by itself. After one to the config, restart the Deployment.
  bloomgate.toml: |
    default = "block"

    [guard]
    private_destinations = "block"

    # Keep serving until the Service has stopped sending connections here.
    [shutdown]
    delay = "5s"

    [[list]]
    path = "allowed.txt"
    action = "allow"
  allowed.txt: |
    =api.example.com
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: bloomgate
spec:
  replicas: 3
  selector:
    matchLabels: { app.kubernetes.io/name: bloomgate }
  template:
    metadata:
      labels: { app.kubernetes.io/name: bloomgate }
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "3129"
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 35
      securityContext:
        runAsNonRoot: true
        fsGroup: 65532
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app.kubernetes.io/name: bloomgate }
      containers:
        - name: bloomgate
          image: registry.example/bloomgate:0.1.0
          ports:
            - { name: proxy, containerPort: 3128 }
            - { name: admin, containerPort: 3129 }
          readinessProbe:
            httpGet: { path: /readyz, port: admin }
            periodSeconds: 2
          livenessProbe:
            httpGet: { path: /healthz, port: admin }
          resources:
            requests: { cpu: 100m, memory: 64Mi }
            limits: { memory: 512Mi }
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: state, mountPath: /var/lib/bloomgate }
            - { name: config, mountPath: /etc/bloomgate, readOnly: true }
      volumes:
        - { name: state, emptyDir: {} }
        - { name: config, configMap: { name: bloomgate } }
---
apiVersion: v1
kind: Service
metadata:
  name: bloomgate
spec:
  selector: { app.kubernetes.io/name: bloomgate }
  ports:
    - { name: proxy, port: 3128, targetPort: proxy }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: bloomgate
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app.kubernetes.io/name: bloomgate }
---
# Every other pod reaches only its own namespace, which has the proxy, and the cluster's DNS.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: egress-through-bloomgate
spec:
  podSelector:
    matchExpressions:
      - { key: app.kubernetes.io/name, operator: NotIn, values: [bloomgate] }
  policyTypes: [Egress]
  egress:
    - to:
        - podSelector: {}
    - to:
        - namespaceSelector:
            matchLabels: { kubernetes.io/metadata.name: kube-system }
          podSelector:
            matchLabels: { k8s-app: kube-dns }
      ports:
        - { port: 53, protocol: UDP }
        - { port: 53, protocol: TCP }
---
# The proxy serves this namespace alone. Probes and metrics are open to the cluster.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: bloomgate
spec:
  podSelector:
    matchLabels: { app.kubernetes.io/name: bloomgate }
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector: {}
      ports:
        - port: proxy
    - ports:
        - port: admin
