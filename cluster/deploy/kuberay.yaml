# An autoscaling cluster for KubeRay 1.6 or newer. Set the image, and make a ReadWriteMany claim called `studies`.
#   kubectl apply -f cluster/deploy/kuberay.yaml
#   kubectl port-forward service/ordinal-study-head-svc 8265 &
#   export RAY_AUTH_MODE=token
#   export RAY_AUTH_TOKEN=$(kubectl get secret ordinal-study -o jsonpath='{.data.auth_token}' | base64 -d)
#   ray job submit --address http://127.0.0.1:8265 -- study run /shared/colitis.yaml --workspace /shared/workspace
# MLFLOW_* and AWS_* variables go in a secret called `ordinal-study-services`.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: ordinal-study
spec:
  rayVersion: "2.61.0"
  authOptions:
    mode: token  # the operator makes a random one
  enableInTreeAutoscaling: true
  autoscalerOptions:
    version: v2
    idleTimeoutSeconds: 120
  headGroupSpec:
    serviceType: ClusterIP
    rayStartParams:
      num-cpus: "0"  # it drives the study, and trains nothing
    template:
      spec:
        restartPolicy: Never
        securityContext: {runAsNonRoot: true, fsGroup: 1000}
        containers:
          - name: ray
            image: ordinal-study
            resources:
              limits: {cpu: "8", memory: 32Gi}
            env:
              - {name: HF_HOME, value: /shared/weights}
            envFrom:
              - secretRef: {name: ordinal-study-services, optional: true}
            volumeMounts:
              - {name: shared, mountPath: /shared}
        volumes:
          - name: shared
            persistentVolumeClaim: {claimName: studies}
  workerGroupSpecs:
    - groupName: gpu
      minReplicas: 0
      maxReplicas: 16
      rayStartParams: {}
      template:
        spec:
          restartPolicy: Never
          securityContext: {runAsNonRoot: true, fsGroup: 1000}
          containers:
            - name: ray
              image: ordinal-study
              resources:
                limits: {cpu: "6", memory: 48Gi, nvidia.com/gpu: "1"}
              env:
                - {name: HF_HOME, value: /shared/weights}
              envFrom:
                - secretRef: {name: ordinal-study-services, optional: true}
              volumeMounts:
                - {name: shared, mountPath: /shared}
          tolerations:
            - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
          volumes:
            - name: shared
              persistentVolumeClaim: {claimName: studies}
---
# Only the cluster's own pods reach its ports. `kubectl port-forward` does not pass through this policy.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: ordinal-study
spec:
  podSelector:
    matchLabels: {ray.io/cluster: ordinal-study}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {ray.io/cluster: ordinal-study}
