# bloomgate as the only way out of the namespace "apps". Give each app there this, in its container:
#
#   envFrom: [{ configMapRef: { name: proxy-variables } }]
#
# Put your API server's address in the last policy, and in `no_proxy`. The proxy has a namespace of its own, so that no
# label on an app's pod can get that pod out. Replicas share nothing. The network plugin must enforce NetworkPolicy.
apiVersion: v1
kind: Namespace
metadata:
  name: bloomgate
  labels: { pod-security.kubernetes.io/enforce: restricted }
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: bloomgate
  namespace: bloomgate
data:
  # A change here takes effect by itself.
  bloomgate.toml: |
    default = "block"

    [guard]
    # Pods may have public addresses. The network policy below decides who gets in.
    clients = ["0.0.0.0/0", "::/0"]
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
  namespace: bloomgate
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
  namespace: bloomgate
spec:
  selector: { app.kubernetes.io/name: bloomgate }
  ports:
    - { name: proxy, port: 3128, targetPort: proxy }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: bloomgate
  namespace: bloomgate
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app.kubernetes.io/name: bloomgate }
---
# Only the apps reach the proxy, and only Prometheus reaches the admin port. The kubelet's probes need no rule.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: bloomgate
  namespace: bloomgate
spec:
  podSelector: {}
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels: { kubernetes.io/metadata.name: apps }
      ports:
        - port: proxy
    - from:
        - namespaceSelector:
            matchLabels: { kubernetes.io/metadata.name: monitoring }
      ports:
        - port: admin
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: proxy-variables
  namespace: apps
data:
  http_proxy: &proxy http://bloomgate.bloomgate.svc:3128
  https_proxy: *proxy
  HTTP_PROXY: *proxy
  HTTPS_PROXY: *proxy
  # The last is the API server's cluster address: kubectl -n default get service kubernetes
  no_proxy: &direct localhost,127.0.0.1,::1,.svc,.cluster.local,10.96.0.1
  NO_PROXY: *direct
  NODE_USE_ENV_PROXY: "1"
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: egress-through-bloomgate
  namespace: apps
spec:
  podSelector: {}
  policyTypes: [Egress]
  egress:
    - to:
        - podSelector: {}
    - to:
        - namespaceSelector:
            matchLabels: { kubernetes.io/metadata.name: bloomgate }
      ports:
        - port: 3128
    - to:
        - namespaceSelector:
            matchLabels: { kubernetes.io/metadata.name: kube-system }
          podSelector:
            matchLabels: { k8s-app: kube-dns }
        # Node-local DNS answers at its own address, and at the DNS service's: kubectl -n kube-system get service kube-dns
        - ipBlock: { cidr: 169.254.20.10/32 }
        - ipBlock: { cidr: 10.96.0.10/32 }
      ports:
        - { port: 53, protocol: UDP }
        - { port: 53, protocol: TCP }
    # The API server itself: kubectl -n default get endpointslice kubernetes
    - to:
        - ipBlock: { cidr: 192.0.2.1/32 }
      ports:
        - port: 443
        - port: 6443
