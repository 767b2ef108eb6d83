# First: kubectl create secret generic orders-consumer --from-literal=token="$(openssl rand -hex 24)"
apiVersion: apps/v1
kind: Deployment
metadata:
  name: orders-consumer
spec:
  replicas: 2
  selector:
    matchLabels: { app: orders-consumer }
  template:
    metadata:
      labels: { app: orders-consumer }
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9464"
    spec:
      # Longer than --shutdown-timeout, which is 25s.
      terminationGracePeriodSeconds: 30
      containers:
        - name: keylane
          image: registry.example.com/keylane:0.1.0
          args:
            - run
            - --bootstrap-server=kafka:9092
            - --topic=orders
            - --group=shop
            - --http=http://shop:8080/orders
            - --dead-letter=orders.dlq
            - --status=0.0.0.0:9464
            - --log-format=json
          env:
            - name: KEYLANE_STATUS_TOKEN
              valueFrom:
                secretKeyRef: { name: orders-consumer, key: token }
          ports:
            - { name: status, containerPort: 9464 }
          livenessProbe:
            httpGet: { path: /livez, port: status }
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /readyz, port: status }
            periodSeconds: 2
          resources:
            requests: { cpu: 250m, memory: 256Mi }
            limits: { memory: 256Mi }
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
            readOnlyRootFilesystem: true
            runAsNonRoot: true
            runAsUser: 65532
