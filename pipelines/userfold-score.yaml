# Written by `make generated`; edit the code instead.
components:
  comp-check-outcome:
    executorLabel: exec-check-outcome
    inputDefinitions:
      parameters:
        overrides:
          defaultValue: ''
          isOptional: true
          parameterType: STRING
        pipeline:
          defaultValue: retrain
          isOptional: true
          parameterType: STRING
        run_id:
          parameterType: STRING
        spec:
          parameterType: STRING
        store:
          parameterType: STRING
  comp-conclude:
    executorLabel: exec-conclude
    inputDefinitions:
      parameters:
        overrides:
          defaultValue: ''
          isOptional: true
          parameterType: STRING
        pipeline:
          defaultValue: retrain
          isOptional: true
          parameterType: STRING
        run_id:
          parameterType: STRING
        spec:
          parameterType: STRING
        store:
          parameterType: STRING
    outputDefinitions:
      artifacts:
        run_report:
          artifactType:
            schemaTitle: system.HTML
            schemaVersion: 0.0.1
        verdict:
          artifactType:
            schemaTitle: system.Metrics
            schemaVersion: 0.0.1
  comp-exit-handler-1:
    dag:
      tasks:
        check-outcome:
          cachingOptions: {}
          componentRef:
            name: comp-check-outcome
          dependentTasks:
          - score
          inputs:
            parameters:
              base_image:
                runtimeValue:
                  constant: '{{$.inputs.parameters[''pipelinechannel--image'']}}'
              overrides:
                componentInputParameter: pipelinechannel--overrides
              pipeline:
                runtimeValue:
                  constant: score
              pipelinechannel--image:
                componentInputParameter: pipelinechannel--image
              run_id:
                runtimeValue:
                  constant: '{{$.pipeline_job_uuid}}'
              spec:
                componentInputParameter: pipelinechannel--spec
              store:
                componentInputParameter: pipelinechannel--store
          retryPolicy:
            backoffDuration: 0s
            backoffFactor: 2.0
            backoffMaxDuration: 3600s
          taskInfo:
            name: check-outcome
        score:
          cachingOptions: {}
          componentRef:
            name: comp-score
          inputs:
            parameters:
              after_retraining:
                runtimeValue:
                  constant: false
              as_of:
                componentInputParameter: pipelinechannel--as_of
              base_image:
                runtimeValue:
                  constant: '{{$.inputs.parameters[''pipelinechannel--image'']}}'
              data_path:
                componentInputParameter: pipelinechannel--data_path
              overrides:
                componentInputParameter: pipelinechannel--overrides
              pipelinechannel--image:
                componentInputParameter: pipelinechannel--image
              run_id:
                runtimeValue:
                  constant: '{{$.pipeline_job_uuid}}'
              spec:
                componentInputParameter: pipelinechannel--spec
              store:
                componentInputParameter: pipelinechannel--store
          retryPolicy:
            backoffDuration: 30s
            backoffFactor: 2.0
            backoffMaxDuration: 2592000s
            maxRetryCount: 2
          taskInfo:
            name: score
    inputDefinitions:
      parameters:
        pipelinechannel--as_of:
          parameterType: STRING
        pipelinechannel--data_path:
          parameterType: STRING
        pipelinechannel--image:
          parameterType: STRING
        pipelinechannel--overrides:
          parameterType: STRING
        pipelinechannel--spec:
          parameterType: STRING
        pipelinechannel--store:
          parameterType: STRING
  comp-score:
    executorLabel: exec-score
    inputDefinitions:
      parameters:
        after_retraining:
          defaultValue: false
          isOptional: true
          parameterType: BOOLEAN
        as_of:
          defaultValue: ''
          isOptional: true
          parameterType: STRING
        data_path:
          defaultValue: ''
          isOptional: true
          parameterType: STRING
        overrides:
          defaultValue: ''
          isOptional: true
          parameterType: STRING
        run_id:
          parameterType: STRING
        spec:
          parameterType: STRING
        store:
          parameterType: STRING
    outputDefinitions:
      artifacts:
        scoring_report:
          artifactType:
            schemaTitle: system.HTML
            schemaVersion: 0.0.1
deploymentSpec:
  executors:
    exec-check-outcome:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - check_outcome
        - --disable_artifact_previews
        command:
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "import importlib.metadata, os, sys\nos.environ['USERFOLD_COMPILED_BY']\
          \ = '0.3.0'\nimage_release = importlib.metadata.version('userfold')\nif\
          \ image_release != '0.3.0':\n    print(\"error: This pipeline was compiled\
          \ by userfold 0.3.0 and its image has userfold %s, so compile and upload\
          \ it again with the image's release, or change the image.\" % image_release)\n\
          \    sys.exit(2)\n\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import\
          \ *\nfrom typing import *\n\ndef check_outcome(\n    spec: str, store: str,\
          \ run_id: str, pipeline: str = \"retrain\", overrides: str = \"\"\n) ->\
          \ None:\n    \"\"\"Fails if the spec's `fail_on` lists the run's outcome.\"\
          \"\"\n    from userfold.components import run_step  # pyright: ignore[reportMissingImports]\n\
          \n    run_step(\n        \"check-outcome\",\n        spec=spec,\n      \
          \  store=store,\n        run_id=run_id,\n        pipeline=pipeline,\n  \
          \      overrides=overrides,\n    )\n\n"
        image: '{{$.inputs.parameters[''pipelinechannel--image'']}}'
        resources:
          cpuLimit: 2.0
          cpuRequest: 0.1
          memoryLimit: 4.294967296
          memoryRequest: 0.536870912
          resourceCpuLimit: '2'
          resourceCpuRequest: 100m
          resourceMemoryLimit: 4Gi
          resourceMemoryRequest: 512Mi
    exec-conclude:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - conclude
        - --disable_artifact_previews
        command:
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "import importlib.metadata, os, sys\nos.environ['USERFOLD_COMPILED_BY']\
          \ = '0.3.0'\n\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\n\
          from typing import *\n\ndef conclude(\n    spec: str,\n    store: str,\n\
          \    run_id: str,\n    run_report: Output[HTML],\n    verdict: Output[Metrics],\n\
          \    pipeline: str = \"retrain\",\n    overrides: str = \"\",\n) -> None:\n\
          \    \"\"\"Shows how the run ended, however that was, and tells those who\
          \ asked.\"\"\"\n    from userfold.components import run_step  # pyright:\
          \ ignore[reportMissingImports]\n\n    run_step(\n        \"conclude\",\n\
          \        spec=spec,\n        store=store,\n        run_id=run_id,\n    \
          \    report=run_report,\n        verdict=verdict,\n        pipeline=pipeline,\n\
          \        overrides=overrides,\n    )\n\n"
        env:
        - name: USERFOLD_NOTIFY_URL_FILE
          value: /etc/userfold/store/USERFOLD_NOTIFY_URL
        image: '{{$.inputs.parameters[''pipelinechannel--image'']}}'
        resources:
          cpuLimit: 2.0
          cpuRequest: 0.1
          memoryLimit: 4.294967296
          memoryRequest: 0.536870912
          resourceCpuLimit: '2'
          resourceCpuRequest: 100m
          resourceMemoryLimit: 4Gi
          resourceMemoryRequest: 512Mi
    exec-score:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - score
        - --disable_artifact_previews
        command:
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "import importlib.metadata, os, sys\nos.environ['USERFOLD_COMPILED_BY']\
          \ = '0.3.0'\nimage_release = importlib.metadata.version('userfold')\nif\
          \ image_release != '0.3.0':\n    print(\"error: This pipeline was compiled\
          \ by userfold 0.3.0 and its image has userfold %s, so compile and upload\
          \ it again with the image's release, or change the image.\" % image_release)\n\
          \    sys.exit(2)\n\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import\
          \ *\nfrom typing import *\n\ndef score(\n    spec: str,\n    store: str,\n\
          \    run_id: str,\n    scoring_report: Output[HTML],\n    data_path: str\
          \ = \"\",\n    as_of: str = \"\",\n    overrides: str = \"\",\n    after_retraining:\
          \ bool = False,\n) -> None:\n    \"\"\"Scores with the live model, checks\
          \ the result, and judges earlier scores by their labels.\"\"\"\n    from\
          \ userfold.components import run_step  # pyright: ignore[reportMissingImports]\n\
          \n    run_step(\n        \"score\",\n        spec=spec,\n        store=store,\n\
          \        run_id=run_id,\n        report=scoring_report,\n        data_path=data_path,\n\
          \        as_of=as_of,\n        overrides=overrides,\n        after_retraining=after_retraining,\n\
          \    )\n\n"
        image: '{{$.inputs.parameters[''pipelinechannel--image'']}}'
        resources:
          cpuLimit: 2.0
          cpuRequest: 0.25
          memoryLimit: 4.294967296
          memoryRequest: 4.294967296
          resourceCpuLimit: '2'
          resourceCpuRequest: 250m
          resourceMemoryLimit: 4Gi
          resourceMemoryRequest: 4Gi
pipelineInfo:
  description: Scores with the live model, and measures how well its earlier scores
    did.
  name: userfold-score
root:
  dag:
    tasks:
      conclude:
        cachingOptions: {}
        componentRef:
          name: comp-conclude
        dependentTasks:
        - exit-handler-1
        inputs:
          parameters:
            base_image:
              runtimeValue:
                constant: '{{$.inputs.parameters[''pipelinechannel--image'']}}'
            overrides:
              componentInputParameter: overrides
            pipeline:
              runtimeValue:
                constant: score
            pipelinechannel--image:
              componentInputParameter: image
            run_id:
              runtimeValue:
                constant: '{{$.pipeline_job_uuid}}'
            spec:
              componentInputParameter: spec
            store:
              componentInputParameter: store
        retryPolicy:
          backoffDuration: 30s
          backoffFactor: 2.0
          backoffMaxDuration: 2592000s
          maxRetryCount: 2
        taskInfo:
          name: conclude
        triggerPolicy:
          strategy: ALL_UPSTREAM_TASKS_COMPLETED
      exit-handler-1:
        componentRef:
          name: comp-exit-handler-1
        inputs:
          parameters:
            pipelinechannel--as_of:
              componentInputParameter: as_of
            pipelinechannel--data_path:
              componentInputParameter: data_path
            pipelinechannel--image:
              componentInputParameter: image
            pipelinechannel--overrides:
              componentInputParameter: overrides
            pipelinechannel--spec:
              componentInputParameter: spec
            pipelinechannel--store:
              componentInputParameter: store
        taskInfo:
          name: steps
  inputDefinitions:
    parameters:
      as_of:
        defaultValue: newest
        isOptional: true
        parameterType: STRING
      data_path:
        defaultValue: as in spec
        isOptional: true
        parameterType: STRING
      image:
        defaultValue: userfold:0.3.0
        isOptional: true
        parameterType: STRING
      overrides:
        defaultValue: none
        isOptional: true
        parameterType: STRING
      spec:
        defaultValue: s3://userfold/spec.yaml
        isOptional: true
        parameterType: STRING
      store:
        defaultValue: s3://userfold
        isOptional: true
        parameterType: STRING
schemaVersion: 2.1.0
sdkVersion: kfp-2.18.2
---
platforms:
  kubernetes:
    deploymentSpec:
      executors:
        exec-check-outcome:
          emptyDirMounts:
          - mountPath: /tmp
            volumeName: userfold-tmp
          podMetadata:
            labels:
              app.kubernetes.io/name: userfold-step
          secretAsEnv:
          - keyToEnv:
            - envVar: AWS_ENDPOINT_URL
              secretKey: AWS_ENDPOINT_URL
            - envVar: AWS_ACCESS_KEY_ID
              secretKey: AWS_ACCESS_KEY_ID
            - envVar: AWS_SECRET_ACCESS_KEY
              secretKey: AWS_SECRET_ACCESS_KEY
            - envVar: AWS_REGION
              secretKey: AWS_REGION
            secretName: userfold-store
            secretNameParameter:
              runtimeValue:
                constant: userfold-store
        exec-conclude:
          emptyDirMounts:
          - mountPath: /tmp
            volumeName: userfold-tmp
          podMetadata:
            labels:
              app.kubernetes.io/name: userfold-step
          secretAsEnv:
          - keyToEnv:
            - envVar: AWS_ENDPOINT_URL
              secretKey: AWS_ENDPOINT_URL
            - envVar: AWS_ACCESS_KEY_ID
              secretKey: AWS_ACCESS_KEY_ID
            - envVar: AWS_SECRET_ACCESS_KEY
              secretKey: AWS_SECRET_ACCESS_KEY
            - envVar: AWS_REGION
              secretKey: AWS_REGION
            secretName: userfold-store
            secretNameParameter:
              runtimeValue:
                constant: userfold-store
          secretAsVolume:
          - mountPath: /etc/userfold/store
            secretName: userfold-store
            secretNameParameter:
              runtimeValue:
                constant: userfold-store
        exec-score:
          emptyDirMounts:
          - mountPath: /tmp
            volumeName: userfold-tmp
          podMetadata:
            labels:
              app.kubernetes.io/name: userfold-step
          secretAsEnv:
          - keyToEnv:
            - envVar: AWS_ENDPOINT_URL
              secretKey: AWS_ENDPOINT_URL
            - envVar: AWS_ACCESS_KEY_ID
              secretKey: AWS_ACCESS_KEY_ID
            - envVar: AWS_SECRET_ACCESS_KEY
              secretKey: AWS_SECRET_ACCESS_KEY
            - envVar: AWS_REGION
              secretKey: AWS_REGION
            secretName: userfold-store
            secretNameParameter:
              runtimeValue:
                constant: userfold-store
