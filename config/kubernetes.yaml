# Three replicas of an application, each with a Quoron server beside it. Needs Kubernetes 1.29 or later.
# Put in your two images, and make the three Secrets as docs/deployment.md says.
apiVersion: v1
kind: Service
metadata:
  name: quoron
spec:
  clusterIP: None
  # The servers must find each other before any of them can be ready.
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: app}
  ports:
    - {name: quoron, port: 7480}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: app
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: app}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: app
spec:
  serviceName: quoron
  # Changing this does not change the cluster's members.
  replicas: 3
  # One by one, the first pod would wait for a quorum for ever.
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app.kubernetes.io/name: app}
  template:
    metadata:
      labels: {app.kubernetes.io/name: app}
    spec:
      # The application stops first, and the server in what time is left.
      terminationGracePeriodSeconds: 60
      automountServiceAccountToken: false
      # The Service's variables would begin with QUORON_, as configuration does.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        # The group gives the application the socket, and the server its volume and Secrets.
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: {app.kubernetes.io/name: app}
      initContainers:
        - name: quoron
          image: quoron:0.1.0
          # This makes it a sidecar, which starts before the application and stops after it.
          restartPolicy: Always
          args:
            - serve
            - --name=$(POD_NAME)
            - --peers=app-0=app-0.quoron:7480,app-1=app-1.quoron:7480,app-2=app-2.quoron:7480
            - --listen=0.0.0.0:7480
            - --socket=/run/quoron/quoron.sock
            - --data-dir=/var/lib/quoron/data
            - --secret-file=/etc/quoron/secret/secret
            - --tls-dir=/etc/quoron/tls
            - --log-format=json
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            # For the command line, under `kubectl exec`.
            - {name: QUORON_ADDR, value: "unix:/run/quoron/quoron.sock"}
            - {name: QUORON_SERVER_SECRET_FILE, value: /etc/quoron/secret/secret}
          ports:
            - {name: quoron, containerPort: 7480}
          # The application starts once this passes, so it must not wait for a quorum.
          startupProbe:
            httpGet: {path: /healthz, port: quoron, scheme: HTTPS}
            periodSeconds: 1
            timeoutSeconds: 3
            failureThreshold: 600
          livenessProbe:
            httpGet: {path: /healthz, port: quoron, scheme: HTTPS}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          # This gates the WHOLE pod: without a quorum, the application leaves its Services too.
          readinessProbe:
            httpGet: {path: /readyz, port: quoron, scheme: HTTPS}
            periodSeconds: 5
            timeoutSeconds: 3
            failureThreshold: 3
          # No limit on CPU: a throttled leader misses its heartbeats.
          resources:
            requests: {cpu: 100m, memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: quoron-data, mountPath: /var/lib/quoron}
            - {name: quoron-socket, mountPath: /run/quoron}
            - {name: quoron-secret, mountPath: /etc/quoron/secret, readOnly: true}
            - {name: quoron-tls, mountPath: /etc/quoron/tls, readOnly: true}
            - {name: quoron-scratch, mountPath: /tmp, subPath: tmp}
            - {name: quoron-scratch, mountPath: /home/quoron, subPath: home}
      containers:
        - name: app
          image: your-application:1.0
          env:
            - {name: QUORON_ADDR, value: "unix:/run/quoron/quoron.sock"}
            - name: QUORON_TOKEN
              valueFrom:
                secretKeyRef: {name: quoron-app, key: token}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: quoron-socket, mountPath: /run/quoron}
      volumes:
        - {name: quoron-socket, emptyDir: {}}
        - {name: quoron-scratch, emptyDir: {}}
        - name: quoron-secret
          secret:
            secretName: quoron
            defaultMode: 288 # 0440
        - name: quoron-tls
          secret:
            secretName: quoron-tls
            defaultMode: 288 # 0440
  volumeClaimTemplates:
    - metadata:
        name: quoron-data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 10Gi}
