# A fleet of three behind one Service. Apps bootstrap from oncegate.default.svc:19092.
# Make its secret first:
#   kubectl create secret generic oncegate-fleet --from-literal=secret="$(openssl rand -hex 32)"
apiVersion: v1
kind: ConfigMap
metadata:
  name: oncegate
data:
  oncegate.ini: |
    [proxy]
    admin.listen = 0.0.0.0:19404
    threads = 2

    [cluster]
    bootstrap.servers = kafka.example.com:9092

    [listener apps]
    listen = 0.0.0.0:19092
    routing = single
    advertised.host = oncegate.${POD_NAMESPACE}.svc

    [fleet]
    listen = 0.0.0.0:19400
    advertised.host = ${POD_IP}
    secret = ${FLEET_SECRET}
---
# Pods of the same cluster keep their addresses through this Service. For clients outside it, use a
# balancer with the PROXY protocol, or externalTrafficPolicy: Local.
apiVersion: v1
kind: Service
metadata:
  name: oncegate
spec:
  selector:
    app: oncegate
  ports:
    - {name: kafka, port: 19092, targetPort: kafka}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: oncegate
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app: oncegate
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: oncegate
spec:
  replicas: 3
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels:
      app: oncegate
  template:
    metadata:
      labels:
        app: oncegate
    spec:
      # drain.timeout to hand the shards over, and again for the pod's own connections.
      terminationGracePeriodSeconds: 75
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app: oncegate
      containers:
        - name: oncegate
          image: registry.example.com/oncegate:0.1.0
          env:
            - name: POD_IP
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
            - name: POD_NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: metadata.namespace}
            - name: FLEET_SECRET
              valueFrom:
                secretKeyRef: {name: oncegate-fleet, key: secret}
          ports:
            - {name: kafka, containerPort: 19092}
            - {name: fleet, containerPort: 19400}
            - {name: admin, containerPort: 19404}
          # Only readiness depends on Kafka, so that an outage restarts nothing.
          startupProbe:
            httpGet: {path: /healthz, port: admin}
            periodSeconds: 1
            failureThreshold: 30
          livenessProbe:
            httpGet: {path: /healthz, port: admin}
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 1
            timeoutSeconds: 2
          resources:
            requests: {cpu: 500m, memory: 448Mi}
            # memory.limit, and room for the program, its heap and its sockets.
            limits: {memory: 448Mi}
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: config, mountPath: /etc/oncegate, readOnly: true}
      volumes:
        - name: config
          configMap: {name: oncegate}
