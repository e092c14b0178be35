# Two pods of 8 GPUs in one rack. Try it on: moorage sandbox --nodes 6 --gpus 8 --racks 3
apiVersion: workload.codeflare.dev/v1beta1
kind: AppWrapper
metadata:
  name: rack
  annotations:
    moorage.dev/topology-required: example.com/rack
spec:
  schedulingSpec:
    minAvailable: 2
  resources:
    GenericItems:
    - generictemplate:
        apiVersion: batch/v1
        kind: Job
        metadata:
          name: rack
        spec:
          parallelism: 2
          completions: 2
          completionMode: Indexed
          template:
            spec:
              restartPolicy: Never
              containers:
              - name: work
                image: busybox:1.37
                command: [sh, -c, 'echo "rank $JOB_COMPLETION_INDEX"; sleep 30']
                resources:
                  limits: {nvidia.com/gpu: 8}
