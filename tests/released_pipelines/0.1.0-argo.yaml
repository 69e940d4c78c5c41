apiVersion: argoproj.io/v1alpha1
kind: WorkflowTemplate
metadata:
  name: job
spec:
  entrypoint: pipeline
  serviceAccountName: userfold
  securityContext:
    runAsNonRoot: true
    runAsUser: 65532
    seccompProfile:
      type: RuntimeDefault
  arguments:
    parameters:
    - name: data_path
      value: /data/data.csv
    - name: epochs
      value: '6'
    - name: force
      value: 'false'
    - name: image
      value: userfold:0.1.0
    - name: learning_rate
      value: '0.01'
    - name: overrides
      value: none
    - name: store
      value: s3://userfold
  templates:
  - name: pipeline
    dag:
      tasks:
      - name: snapshot
        template: snapshot
        dependencies: []
      - name: plan-split
        template: plan-split
        dependencies:
        - snapshot
      - name: write-share
        template: write-share
        dependencies:
        - plan-split
        - snapshot
        withItems:
        - 0
        - 1
        arguments:
          parameters:
          - name: item
            value: '{{item}}'
      - name: split-by-user
        template: split-by-user
        dependencies:
        - write-share
        - snapshot
      - name: summarise-share
        template: summarise-share
        dependencies:
        - snapshot
        - split-by-user
        withItems:
        - 0
        - 1
        arguments:
          parameters:
          - name: item
            value: '{{item}}'
      - name: compute-stats
        template: compute-stats
        dependencies:
        - summarise-share
        - snapshot
        - split-by-user
      - name: train
        template: train
        dependencies:
        - compute-stats
        - snapshot
        - split-by-user
        when: '{{tasks.compute-stats.outputs.parameters.Output}} == true'
      - name: evaluate
        template: evaluate
        dependencies:
        - compute-stats
        - snapshot
        - split-by-user
        - train
        when: '{{tasks.compute-stats.outputs.parameters.Output}} == true'
      - name: export
        template: export
        dependencies:
        - compute-stats
        - snapshot
        - split-by-user
        - evaluate
        - train
        when: '{{tasks.compute-stats.outputs.parameters.Output}} == true'
  - name: snapshot
    metadata:
      labels:
        app.kubernetes.io/name: userfold-step
    retryStrategy:
      limit: '2'
      retryPolicy: Always
      expression: lastRetry.exitCode != '2'
      backoff:
        duration: 30s
        factor: '2'
    volumes:
    - name: userfold-tmp
      emptyDir: {}
    container:
      image: '{{workflow.parameters.image}}'
      command:
      - python3
      - -m
      - userfold.pipelines.argo_step
      args:
      - snapshot
      - job
      - store={{workflow.parameters.store}}
      - run_id={{workflow.uid}}
      - data_path={{workflow.parameters.data_path}}
      - epochs={{workflow.parameters.epochs}}
      - force={{workflow.parameters.force}}
      - gpus=0
      - learning_rate={{workflow.parameters.learning_rate}}
      - overrides={{workflow.parameters.overrides}}
      - "spec=name: job\ndata:\n  path: /data/data.csv\n  user: user\n  time: null\n\
        \  sequence: null\n  users: null\n  samples: null\n  weight: null\n  veto:\
        \ null\n  lookback: null\n  label_delay: null\n  limit: null\n  missing_user:\
        \ error\n  missing: []\n  text: []\n  columns: null\n  delimiter: null\n \
        \ encoding: null\n  decimal: null\n  date_order: null\ntargets:\n- column:\
        \ y\n  task: binary\n  positive: null\n  given: null\n  weight: 1.0\n  loss:\
        \ null\n  loss_options: {}\nfeatures:\n  numeric: null\n  binary: null\n \
        \ categorical: null\n  exclude: []\n  transform:\n  - zscore\n  transforms:\
        \ {}\n  calendar: null\n  min_count: 3\n  max_categories: 10000\nscore: {}\n\
        code: null\nwindow: null\nsplit:\n  train: 0.7\n  val: 0.15\n  test: 0.15\n\
        \  seed: 1312\n  holdout: null\n  users:\n    train: []\n    val: []\n   \
        \ test: []\nmodel:\n  name: mlp\n  hidden:\n  - 16\n  dropout: null\n  members:\
        \ null\n  bins: null\n  blur: null\n  jitter: null\n  init: default\n  options:\
        \ {}\ntrain:\n  epochs: 6\n  steps_per_epoch: null\n  batch_size: null\n \
        \ optimizer: adamw\n  learning_rate: 0.01\n  weight_decay: null\n  warmup_steps:\
        \ 20\n  schedule: constant\n  decay: 0.9\n  clip_norm: null\n  average: true\n\
        \  monitor: loss\n  patience: 5\n  tolerance: 0.0\n  val_rows: 200000\n  seed:\
        \ 0\n  val_seed: 0\n  keep_best: 1\n  checkpoint_seconds: 60.0\n  resume:\
        \ null\n  warm_start: auto\n  device: auto\n  precision: auto\n  processes:\
        \ null\n  compile: false\n  memory: 1.5Gi\n  federated: null\nchecks:\n  columns:\
        \ warn\n  volume: warn\n  missing: stop\n  drift: warn\n  max_volume: 3.0\n\
        \  max_missing: 0.25\n  max_drift: 0.2\n  ignore: []\nevaluate:\n  slices:\
        \ []\ngate:\n  tolerance: 0.02\n  floors: {}\n  slice_tolerance: null\n  if_incomparable:\
        \ reject\nserving:\n  service: null\n  namespace: null\n  service_account:\
        \ userfold-serving\ncluster:\n  image: userfold:0.1.0\n  cpu_image: null\n\
        \  secret: userfold-store\n  service_account: null\n  gpus: 0\n  nodes: 1\n\
        \  runtime: torch-distributed\n  data_pods: 2\n  gpu_resource: nvidia.com/gpu\n\
        \  node_selector: {}\n  tolerations: null\n  cpu: '2'\n  memory: 8Gi\n  shared_memory:\
        \ 1Gi\n  step_cpu: '2'\n  step_memory: 4Gi\n  retries: 2\n  retry_policy:\
        \ null\n"
      env:
      - name: AWS_ENDPOINT_URL
        valueFrom:
          secretKeyRef:
            name: userfold-store
            key: AWS_ENDPOINT_URL
      - name: AWS_ACCESS_KEY_ID
        valueFrom:
          secretKeyRef:
            name: userfold-store
            key: AWS_ACCESS_KEY_ID
      - name: AWS_SECRET_ACCESS_KEY
        valueFrom:
          secretKeyRef:
            name: userfold-store
            key: AWS_SECRET_ACCESS_KEY
      - name: AWS_REGION
        valueFrom:
          secretKeyRef:
            name: userfold-store
            key: AWS_REGION
      resources:
        requests:
          cpu: '2'
          memory: 4Gi
        limits:
          cpu: '2'
          memory: 4Gi
      volumeMounts:
      - name: userfold-tmp
        mountPath: /tmp
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities:
          drop:
          - ALL
  - name: plan-split
    metadata:
      labels:
        app.kubernetes.io/name: userfold-step
    retryStrategy:
      limit: '2'
      retryPolicy: Always
      expression: lastRetry.exitCode != '2'
      backoff:
        duration: 30s
        factor: '2'
    volumes:
    - name: userfold-tmp
      emptyDir: {}
    container:
      image: '{{workflow.parameters.image}}'
      command:
      - python3
      - -m
      - userfold.pipelines.argo_step
      args:
      - plan-split
      - job
      - store={{workflow.parameters.store}}
      - run_id={{workflow.uid}}
      - inputs=snapshot
      env:
      - name: AWS_ENDPOINT_URL
        valueFrom:
          secretKeyRef:
            name: userfold-store
            key: AWS_ENDPOINT_URL
      - name: AWS_ACCESS_KEY_ID
        valueFrom:
          secretKeyRef:
            name: userfold-store
            key: AWS_ACCESS_KEY_ID
      - name: AWS_SECRET_ACCESS_KEY
        valueFrom:
          secretKeyRef:
            name: userfold-store
            key: AWS_SECRET_ACCESS_KEY
      - name: AWS_REGION
        valueFrom:
          secretKeyRef:
            name: userfold-store
            key: AWS_REGION
      resources:
        requests:
          cpu: '2'
          memory: 4Gi
        limits:
          cpu: '2'
          memory: 4Gi
      volumeMounts:
      - name: userfold-tmp
        mountPath: /tmp
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities:
          drop:
          - ALL
  - name: write-share
    inputs:
      parameters:
      - name: item
    metadata:
      labels:
        app.kubernetes.io/name: userfold-step
    retryStrategy:
      limit: '2'
      retryPolicy: Always
      expression: lastRetry.exitCode != '2'
      backoff:
        duration: 30s
        factor: '2'
    volumes:
    - name: userfold-tmp
      emptyDir: {}
    container:
      image: '{{workflow.parameters.image}}'
      command:
      - python3
      - -m
      - userfold.pipelines.argo_step
      args:
      - write-share
      - job
      - store={{workflow.parameters.store}}
      - run_id={{workflow.uid}}
      - share={{inputs.parameters.item}}
      - shares=2
      - inputs=snapshot
      env:
      - name: AWS_ENDPOINT_URL
        valueFrom:
          secretKeyRef:
            name: userfold-store
            key: AWS_ENDPOINT_URL
      - name: AWS_ACCESS_KEY_ID
        valueFrom:
          secretKeyRef:
            name: userfold-store
            key: AWS_ACCESS_KEY_ID
      - name: AWS_SECRET_ACCESS_KEY
        valueFrom:
          secretKeyRef:
            name: userfold-store
            key: AWS_SECRET_ACCESS_KEY
      - name: AWS_REGION
        valueFrom:
          secretKeyRef:
            name: userfold-store
            key: AWS_REGION
      resources:
        requests:
          cpu: '2'
          memory: 4Gi
        limits:
          cpu: '2'
          memory: 4Gi
      volumeMounts:
      - name: userfold-tmp
        mountPath: /tmp
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities:
          drop:
          - ALL
  - name: split-by-user
    metadata:
      labels:
        app.kubernetes.io/name: userfold-step
    retryStrategy:
      limit: '2'
      retryPolicy: Always
      expression: lastRetry.exitCode != '2'
      backoff:
        duration: 30s
        factor: '2'
    volumes:
    - name: userfold-tmp
      emptyDir: {}
    container:
      image: '{{workflow.parameters.image}}'
      command:
      - python3
      - -m
      - userfold.pipelines.argo_step
      args:
      - split-by-user
      - job
      - store={{workflow.parameters.store}}
      - run_id={{workflow.uid}}
      - inputs=snapshot
      env:
      - name: AWS_ENDPOINT_URL
        valueFrom:
          secretKeyRef:
            name: userfold-store
            key: AWS_ENDPOINT_URL
      - name: AWS_ACCESS_KEY_ID
        valueFrom:
          secretKeyRef:
            name: userfold-store
            key: AWS_ACCESS_KEY_ID
      - name: AWS_SECRET_ACCESS_KEY
        valueFrom:
          secretKeyRef:
            name: userfold-store
            key: AWS_SECRET_ACCESS_KEY
      - name: AWS_REGION
        valueFrom:
          secretKeyRef:
            name: userfold-store
            key: AWS_REGION
      resources:
        requests:
          cpu: '2'
          memory: 4Gi
        limits:
          cpu: '2'
          memory: 4Gi
      volumeMounts:
      - name: userfold-tmp
        mountPath: /tmp
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities:
          drop:
          - ALL
  - name: summarise-share
    inputs:
      parameters:
      - name: item
    metadata:
      labels:
        app.kubernetes.io/name: userfold-step
    retryStrategy:
      limit: '2'
      retryPolicy: Always
      expression: lastRetry.exitCode != '2'
      backoff:
        duration: 30s
        factor: '2'
    volumes:
    - name: userfold-tmp
      emptyDir: {}
    container:
      image: '{{workflow.parameters.image}}'
      command:
      - python3
      - -m
      - userfold.pipelines.argo_step
      args:
      - summarise-share
      - job
      - store={{workflow.parameters.store}}
      - run_id={{workflow.uid}}
      - share={{inputs.parameters.item}}
      - shares=2
      - inputs=snapshot
      - splits=split-by-user
      env:
      - name: AWS_ENDPOINT_URL
        valueFrom:
          secretKeyRef:
            name: userfold-store
            key: AWS_ENDPOINT_URL
      - name: AWS_ACCESS_KEY_ID
        valueFrom:
          secretKeyRef:
            name: userfold-store
            key: AWS_ACCESS_KEY_ID
      - name: AWS_SECRET_ACCESS_KEY
        valueFrom:
          secretKeyRef:
            name: userfold-store
            key: AWS_SECRET_ACCESS_KEY
      - name: AWS_REGION
        valueFrom:
          secretKeyRef:
            name: userfold-store
            key: AWS_REGION
      resources:
        requests:
          cpu: '2'
          memory: 4Gi
        limits:
          cpu: '2'
          memory: 4Gi
      volumeMounts:
      - name: userfold-tmp
        mountPath: /tmp
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities:
          drop:
          - ALL
  - name: compute-stats
    outputs:
      parameters:
      - name: Output
        valueFrom:
          path: /tmp/proceed
    metadata:
      labels:
        app.kubernetes.io/name: userfold-step
    retryStrategy:
      limit: '2'
      retryPolicy: Always
      expression: lastRetry.exitCode != '2'
      backoff:
        duration: 30s
        factor: '2'
    volumes:
    - name: userfold-tmp
      emptyDir: {}
    container:
      image: '{{workflow.parameters.image}}'
      command:
      - python3
      - -m
      - userfold.pipelines.argo_step
      args:
      - compute-stats
      - job
      - store={{workflow.parameters.store}}
      - run_id={{workflow.uid}}
      - inputs=snapshot
      - splits=split-by-user
      - --decision=/tmp/proceed
      env:
      - name: AWS_ENDPOINT_URL
        valueFrom:
          secretKeyRef:
            name: userfold-store
            key: AWS_ENDPOINT_URL
      - name: AWS_ACCESS_KEY_ID
        valueFrom:
          secretKeyRef:
            name: userfold-store
            key: AWS_ACCESS_KEY_ID
      - name: AWS_SECRET_ACCESS_KEY
        valueFrom:
          secretKeyRef:
            name: userfold-store
            key: AWS_SECRET_ACCESS_KEY
      - name: AWS_REGION
        valueFrom:
          secretKeyRef:
            name: userfold-store
            key: AWS_REGION
      resources:
        requests:
          cpu: '2'
          memory: 4Gi
        limits:
          cpu: '2'
          memory: 4Gi
      volumeMounts:
      - name: userfold-tmp
        mountPath: /tmp
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities:
          drop:
          - ALL
  - name: train
    metadata:
      labels:
        app.kubernetes.io/name: userfold-step
    retryStrategy:
      limit: '2'
      retryPolicy: Always
      expression: lastRetry.exitCode != '2'
      backoff:
        duration: 30s
        factor: '2'
    volumes:
    - name: userfold-tmp
      emptyDir: {}
    - name: userfold-shm
      emptyDir:
        medium: Memory
        sizeLimit: 1Gi
    container:
      image: '{{workflow.parameters.image}}'
      command:
      - python3
      - -m
      - userfold.pipelines.argo_step
      args:
      - train
      - job
      - store={{workflow.parameters.store}}
      - run_id={{workflow.uid}}
      - gpus=0
      - inputs=snapshot
      - splits=split-by-user
      - stats=compute-stats
      env:
      - name: AWS_ENDPOINT_URL
        valueFrom:
          secretKeyRef:
            name: userfold-store
            key: AWS_ENDPOINT_URL
      - name: AWS_ACCESS_KEY_ID
        valueFrom:
          secretKeyRef:
            name: userfold-store
            key: AWS_ACCESS_KEY_ID
      - name: AWS_SECRET_ACCESS_KEY
        valueFrom:
          secretKeyRef:
            name: userfold-store
            key: AWS_SECRET_ACCESS_KEY
      - name: AWS_REGION
        valueFrom:
          secretKeyRef:
            name: userfold-store
            key: AWS_REGION
      resources:
        requests:
          cpu: '2'
          memory: 8Gi
        limits:
          cpu: '2'
          memory: 8Gi
      volumeMounts:
      - name: userfold-tmp
        mountPath: /tmp
      - name: userfold-shm
        mountPath: /dev/shm
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities:
          drop:
          - ALL
  - name: evaluate
    metadata:
      labels:
        app.kubernetes.io/name: userfold-step
    retryStrategy:
      limit: '2'
      retryPolicy: Always
      expression: lastRetry.exitCode != '2'
      backoff:
        duration: 30s
        factor: '2'
    volumes:
    - name: userfold-tmp
      emptyDir: {}
    container:
      image: '{{workflow.parameters.image}}'
      command:
      - python3
      - -m
      - userfold.pipelines.argo_step
      args:
      - evaluate
      - job
      - store={{workflow.parameters.store}}
      - run_id={{workflow.uid}}
      - inputs=snapshot
      - model=train
      - splits=split-by-user
      env:
      - name: AWS_ENDPOINT_URL
        valueFrom:
          secretKeyRef:
            name: userfold-store
            key: AWS_ENDPOINT_URL
      - name: AWS_ACCESS_KEY_ID
        valueFrom:
          secretKeyRef:
            name: userfold-store
            key: AWS_ACCESS_KEY_ID
      - name: AWS_SECRET_ACCESS_KEY
        valueFrom:
          secretKeyRef:
            name: userfold-store
            key: AWS_SECRET_ACCESS_KEY
      - name: AWS_REGION
        valueFrom:
          secretKeyRef:
            name: userfold-store
            key: AWS_REGION
      resources:
        requests:
          cpu: '2'
          memory: 4Gi
        limits:
          cpu: '2'
          memory: 4Gi
      volumeMounts:
      - name: userfold-tmp
        mountPath: /tmp
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities:
          drop:
          - ALL
  - name: export
    metadata:
      labels:
        app.kubernetes.io/name: userfold-step
    retryStrategy:
      limit: '2'
      retryPolicy: Always
      expression: lastRetry.exitCode != '2'
      backoff:
        duration: 30s
        factor: '2'
    volumes:
    - name: userfold-tmp
      emptyDir: {}
    container:
      image: '{{workflow.parameters.image}}'
      command:
      - python3
      - -m
      - userfold.pipelines.argo_step
      args:
      - export
      - job
      - store={{workflow.parameters.store}}
      - run_id={{workflow.uid}}
      - evaluation=evaluate
      - inputs=snapshot
      - model=train
      - splits=split-by-user
      - stats=compute-stats
      env:
      - name: AWS_ENDPOINT_URL
        valueFrom:
          secretKeyRef:
            name: userfold-store
            key: AWS_ENDPOINT_URL
      - name: AWS_ACCESS_KEY_ID
        valueFrom:
          secretKeyRef:
            name: userfold-store
            key: AWS_ACCESS_KEY_ID
      - name: AWS_SECRET_ACCESS_KEY
        valueFrom:
          secretKeyRef:
            name: userfold-store
            key: AWS_SECRET_ACCESS_KEY
      - name: AWS_REGION
        valueFrom:
          secretKeyRef:
            name: userfold-store
            key: AWS_REGION
      resources:
        requests:
          cpu: '2'
          memory: 4Gi
        limits:
          cpu: '2'
          memory: 4Gi
      volumeMounts:
      - name: userfold-tmp
        mountPath: /tmp
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities:
          drop:
          - ALL
