# Three nodes that answer forward-auth checks on weir:8080, and Envoy on weir:8081.
# Set the image and WEIR_TRUSTED_PROXY below, and make the secret first:
#
#   kubectl create secret generic weir \
#     --from-literal=WEIR_REDIS=redis://redis:6379 \
#     --from-literal=WEIR_GOSSIP_SECRET="$(openssl rand -hex 32)" \
#     --from-literal=WEIR_ADMIN_TOKEN="$(openssl rand -hex 32)"
apiVersion: v1
kind: ConfigMap
metadata:
  name: weir
data:
  limits.yaml: |
    rules:
      - name: api
        match: {path: /v1/}
        key: header:X-API-Key
        limits: {rate: 20/s, burst: 40}

      # Envoy's calls meet only rules with a domain. These two match the
      # descriptors that examples/envoy sends.
      - name: envoy-address
        match: {domain: edge, descriptor: remote_address}
        limits: {rate: 100/s, burst: 200}

      - name: envoy-api
        match: {domain: edge, descriptor: api_key}
        limits: {rate: 20/s, burst: 40}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: weir
spec:
  replicas: 3
  selector:
    matchLabels: {app: weir}
  template:
    metadata:
      labels: {app: weir}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9180"}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false # they would add WEIR_ variables of their own
      # The pause below takes 5 s, the drain up to 20 s, and the last sync up to 10 s.
      terminationGracePeriodSeconds: 45
      containers:
        - name: weir
          image: weir # built from deploy/Dockerfile
          args: [serve]
          envFrom:
            - secretRef: {name: weir}
          env:
            - {name: WEIR_POLICY, value: /etc/weir/limits.yaml}
            - {name: WEIR_LISTEN, value: ":8080"}
            - {name: WEIR_RLS, value: ":8081"}
            - {name: WEIR_ADMIN, value: ":9180"}
            - {name: WEIR_TRUSTED_PROXY, value: 10.0.0.0/8} # where your proxies run
            - {name: WEIR_GOSSIP, value: ":7946"}
            - {name: WEIR_GOSSIP_SEED, value: weir-gossip}
            - name: WEIR_GOSSIP_ADVERTISE
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
            - {name: WEIR_EXPECTED_NODES, value: "3"}
            - {name: WEIR_LOG_FORMAT, value: json}
          ports:
            - {name: http, containerPort: 8080}
            - {name: rls, containerPort: 8081}
            - {name: admin, containerPort: 9180}
            - {name: gossip-tcp, containerPort: 7946}
            - {name: gossip-udp, containerPort: 7946, protocol: UDP}
          readinessProbe:
            httpGet: {path: /healthz, port: admin}
          livenessProbe:
            httpGet: {path: /healthz, port: admin}
          lifecycle:
            preStop:
              sleep: {seconds: 5} # until the service stops sending; needs Kubernetes 1.30
          resources:
            requests: {cpu: 250m, memory: 128Mi}
            limits: {memory: 1Gi}
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: policy, mountPath: /etc/weir} # a subPath would never be updated
      volumes:
        - name: policy
          configMap: {name: weir}
---
apiVersion: v1
kind: Service
metadata:
  name: weir
spec:
  selector: {app: weir}
  ports:
    - {name: http, port: 8080}
    - {name: rls, port: 8081, appProtocol: kubernetes.io/h2c}
---
# Headless: its name resolves to every pod, so gossip finds peers even with Redis down.
apiVersion: v1
kind: Service
metadata:
  name: weir-gossip
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app: weir}
  ports:
    - {name: gossip-tcp, port: 7946}
    - {name: gossip-udp, port: 7946, protocol: UDP}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: weir
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: weir}
