# oncegate beside an app, which bootstraps from 127.0.0.1:19092. Needs Kubernetes 1.29 or later.
apiVersion: v1
kind: ConfigMap
metadata:
  name: oncegate
data:
  oncegate.ini: |
    [proxy]
    state.dir = /var/lib/oncegate
    admin.listen = 0.0.0.0:19404
    threads = 1
    memory.limit = 128MiB

    [cluster]
    bootstrap.servers = kafka.example.com:9092

    [listener app]
    listen = 127.0.0.1:19092
    dedup = observe
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: app
spec:
  selector:
    matchLabels:
      app: app
  template:
    metadata:
      labels:
        app: app
    spec:
      # The app's own time to stop, and then drain.timeout.
      terminationGracePeriodSeconds: 75
      containers:
        - name: app
          image: registry.example.com/app:1
          env:
            - name: BOOTSTRAP_SERVERS
              value: 127.0.0.1:19092
      # As an init container that keeps running, it starts before the app and stops after it.
      initContainers:
        - name: oncegate
          image: registry.example.com/oncegate:0.1.0
          restartPolicy: Always
          ports:
            - name: admin
              containerPort: 19404
          # Only readiness depends on Kafka, so that an outage restarts nothing.
          startupProbe:
            httpGet: {path: /healthz, port: admin}
            periodSeconds: 1
            failureThreshold: 30
          livenessProbe:
            httpGet: {path: /healthz, port: admin}
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            # memory.limit, journal.size, and room for the program and its sockets.
            limits: {memory: 256Mi}
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: config, mountPath: /etc/oncegate, readOnly: true}
            - {name: state, mountPath: /var/lib/oncegate}
      volumes:
        - name: config
          configMap: {name: oncegate}
        # This outlasts a crash of the container, but not the pod.
        - name: state
          emptyDir: {}
