# One engine per pod and GPU. Push the image to your registry and name it below, then:
#   kubectl create secret generic stretto --from-literal=api-key=KEY
#   kubectl apply --filename docker/kubernetes.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: stretto
spec:
  replicas: 1
  selector:
    matchLabels: { app: stretto }
  strategy:
    rollingUpdate: { maxSurge: 1, maxUnavailable: 0 } # needs a spare GPU; without one, use 0 and 1
  template:
    metadata:
      labels: { app: stretto }
    spec:
      terminationGracePeriodSeconds: 50 # longer than the preStop sleep and --grace together
      enableServiceLinks: false # or the Service below would set STRETTO_PORT to "tcp://..."
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001 # for a ReadWriteOnce claim; CSI's default policy skips ReadWriteMany
        seccompProfile: { type: RuntimeDefault }
      tolerations:
        - { key: nvidia.com/gpu, operator: Exists, effect: NoSchedule }
      initContainers:
        - name: own-voices # gives the claim's top folder to the server's user
          image: registry.example.com/stretto:cuda
          # Storage that squashes root refuses chown, and may be writable all the same.
          command: [sh, -c, "chown 10001:10001 /voices || true"]
          securityContext:
            runAsNonRoot: false
            runAsUser: 0
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL], add: [CHOWN] }
          volumeMounts:
            - { name: voices, mountPath: /voices }
        - name: check-voices
          image: registry.example.com/stretto:cuda
          command:
            - sh
            - -c
            - test -w /voices || { echo "User 10001 cannot write to the voices claim."; exit 1; }
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: voices, mountPath: /voices }
      containers:
        - name: stretto
          image: registry.example.com/stretto:cuda
          env:
            - name: STRETTO_API_KEY
              valueFrom:
                secretKeyRef: { name: stretto, key: api-key }
          ports:
            - { name: http, containerPort: 8000 }
          resources:
            requests: { cpu: 4, memory: 8Gi }
            limits: { nvidia.com/gpu: 1, memory: 16Gi }
          startupProbe: # 15 minutes to download, compile and warm up
            httpGet: { path: /health, port: http }
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 180
          readinessProbe:
            httpGet: { path: /health, port: http }
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 2
          livenessProbe:
            httpGet: { path: /health, port: http }
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          lifecycle:
            preStop: # the Service stops sending requests before the server stops taking them
              exec: { command: [sleep, "5"] }
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: voices, mountPath: /voices }
            - { name: models, mountPath: /models }
            - { name: cache, mountPath: /cache }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - { name: voices, persistentVolumeClaim: { claimName: stretto-voices } }
        - { name: models, emptyDir: {} } # make it a claim to keep downloads between pods
        - { name: cache, emptyDir: {} }
        - { name: tmp, emptyDir: {} }
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: stretto-voices
spec:
  accessModes: [ReadWriteMany] # every pod sees every voice
  resources:
    requests: { storage: 10Gi }
---
apiVersion: v1
kind: Service
metadata:
  name: stretto
spec:
  selector: { app: stretto }
  ports:
    - { name: http, port: 8000, targetPort: http }
