# Several machines, each with a whole GLM-5 on its eight GPUs, behind the Gateway API inference extension.
# Its endpoint picker reads the vllm: metrics that Octavo exports. Before applying this:
#   - install the Gateway API and inference extension CRDs, a gateway that supports them, and the extension's endpoint
#     picker as the service glm-5-epp;
#   - set the image, the gateway's class and the models' path;
#   - kubectl create secret generic octavo --from-literal=api-key=KEY
apiVersion: apps/v1
kind: Deployment
metadata:
  name: glm-5
spec:
  replicas: 2
  # There are no spare GPUs for a new pod to start on before an old one has gone.
  strategy:
    rollingUpdate:
      maxSurge: 0
      maxUnavailable: 1
  # GLM-5 from a disk that gives 40 MB/s.
  progressDeadlineSeconds: 10800
  selector:
    matchLabels:
      app: glm-5
  template:
    metadata:
      labels:
        app: glm-5
    spec:
      terminationGracePeriodSeconds: 40
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      tolerations:
        - key: nvidia.com/gpu
          operator: Exists
          effect: NoSchedule
      containers:
        - name: octavo
          image: octavo:0.1.0
          args:
            - serve
            - /models/GLM-5-UD-Q4_K_XL
            - --config=configs/glm-5-8x-rtx-pro-6000.yaml
            - --device=cuda
            - --host=0.0.0.0
            # Within the memory that the pod requests.
            - --kv-offloading-size=128
          env:
            - name: XDG_CACHE_HOME
              value: /cache
            - name: OCTAVO_API_KEY
              valueFrom:
                secretKeyRef:
                  name: octavo
                  key: api-key
          ports:
            - name: http
              containerPort: 8000
          resources:
            requests:
              cpu: "16"
              memory: 160Gi
            limits:
              nvidia.com/gpu: 8
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          # The port opens before the load, which takes as long as the disk needs. The server exits if a load stalls.
          startupProbe:
            tcpSocket:
              port: http
            periodSeconds: 5
            failureThreshold: 60
          readinessProbe:
            httpGet:
              path: /health
              port: http
            periodSeconds: 2
          # Not /health, which is 503 while the server restarts its own workers. It exits when it gives up.
          livenessProbe:
            tcpSocket:
              port: http
          lifecycle:
            # Lets the picker stop sending requests before the server starts to refuse them.
            preStop:
              exec:
                command: [sleep, "10"]
          volumeMounts:
            - name: models
              mountPath: /models
              readOnly: true
            - name: cache
              mountPath: /cache
      volumes:
        - name: cache
          emptyDir: {}
        - name: models
          hostPath:
            path: /srv/models
            type: Directory
---
apiVersion: inference.networking.k8s.io/v1
kind: InferencePool
metadata:
  name: glm-5
spec:
  selector:
    matchLabels:
      app: glm-5
  targetPorts:
    - number: 8000
  endpointPickerRef:
    name: glm-5-epp
    port:
      number: 9002
---
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata:
  name: inference
spec:
  gatewayClassName: istio
  listeners:
    - name: http
      protocol: HTTP
      port: 80
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata:
  name: glm-5
spec:
  parentRefs:
    - name: inference
  rules:
    - matches:
        - path:
            type: PathPrefix
            value: /v1
      # A long answer streams for minutes.
      timeouts:
        request: 0s
      backendRefs:
        - group: inference.networking.k8s.io
          kind: InferencePool
          name: glm-5
