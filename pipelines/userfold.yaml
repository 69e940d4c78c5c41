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
  comp-compute-stats:
    executorLabel: exec-compute-stats
    inputDefinitions:
      artifacts:
        inputs:
          artifactType:
            schemaTitle: system.Artifact
            schemaVersion: 0.0.1
        splits:
          artifactType:
            schemaTitle: system.Dataset
            schemaVersion: 0.0.1
    outputDefinitions:
      artifacts:
        data_report:
          artifactType:
            schemaTitle: system.HTML
            schemaVersion: 0.0.1
        stats:
          artifactType:
            schemaTitle: system.Artifact
            schemaVersion: 0.0.1
      parameters:
        Output:
          parameterType: BOOLEAN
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
  comp-condition-1:
    dag:
      tasks:
        compute-stats:
          cachingOptions: {}
          componentRef:
            name: comp-compute-stats
          dependentTasks:
          - split-by-user
          inputs:
            artifacts:
              inputs:
                componentInputArtifact: pipelinechannel--snapshot-inputs
              splits:
                taskOutputArtifact:
                  outputArtifactKey: splits
                  producerTask: split-by-user
            parameters:
              base_image:
                runtimeValue:
                  constant: '{{$.inputs.parameters[''pipelinechannel--image'']}}'
              pipelinechannel--image:
                componentInputParameter: pipelinechannel--image
          retryPolicy:
            backoffDuration: 30s
            backoffFactor: 2.0
            backoffMaxDuration: 2592000s
            maxRetryCount: 2
          taskInfo:
            name: compute-stats
        condition-2:
          componentRef:
            name: comp-condition-2
          dependentTasks:
          - compute-stats
          - split-by-user
          inputs:
            artifacts:
              pipelinechannel--compute-stats-stats:
                taskOutputArtifact:
                  outputArtifactKey: stats
                  producerTask: compute-stats
              pipelinechannel--snapshot-inputs:
                componentInputArtifact: pipelinechannel--snapshot-inputs
              pipelinechannel--split-by-user-splits:
                taskOutputArtifact:
                  outputArtifactKey: splits
                  producerTask: split-by-user
            parameters:
              pipelinechannel--compute-stats-Output:
                taskOutputParameter:
                  outputParameterKey: Output
                  producerTask: compute-stats
              pipelinechannel--gpus:
                componentInputParameter: pipelinechannel--gpus
              pipelinechannel--image:
                componentInputParameter: pipelinechannel--image
              pipelinechannel--snapshot-Output:
                componentInputParameter: pipelinechannel--snapshot-Output
              pipelinechannel--snapshot-node_selector:
                componentInputParameter: pipelinechannel--snapshot-node_selector
              pipelinechannel--snapshot-tolerations:
                componentInputParameter: pipelinechannel--snapshot-tolerations
          taskInfo:
            name: worth-training
          triggerPolicy:
            condition: inputs.parameter_values['pipelinechannel--compute-stats-Output']
              == true
        split-by-user:
          cachingOptions: {}
          componentRef:
            name: comp-split-by-user
          inputs:
            artifacts:
              inputs:
                componentInputArtifact: pipelinechannel--snapshot-inputs
            parameters:
              base_image:
                runtimeValue:
                  constant: '{{$.inputs.parameters[''pipelinechannel--image'']}}'
              pipelinechannel--image:
                componentInputParameter: pipelinechannel--image
          retryPolicy:
            backoffDuration: 30s
            backoffFactor: 2.0
            backoffMaxDuration: 2592000s
            maxRetryCount: 2
          taskInfo:
            name: split-by-user
    inputDefinitions:
      artifacts:
        pipelinechannel--snapshot-inputs:
          artifactType:
            schemaTitle: system.Artifact
            schemaVersion: 0.0.1
      parameters:
        pipelinechannel--gpus:
          parameterType: STRING
        pipelinechannel--image:
          parameterType: STRING
        pipelinechannel--snapshot-Output:
          parameterType: BOOLEAN
        pipelinechannel--snapshot-node_selector:
          parameterType: STRUCT
        pipelinechannel--snapshot-tolerations:
          parameterType: LIST
  comp-condition-2:
    dag:
      tasks:
        evaluate:
          cachingOptions: {}
          componentRef:
            name: comp-evaluate
          dependentTasks:
          - train
          inputs:
            artifacts:
              inputs:
                componentInputArtifact: pipelinechannel--snapshot-inputs
              model:
                taskOutputArtifact:
                  outputArtifactKey: model
                  producerTask: train
              splits:
                componentInputArtifact: pipelinechannel--split-by-user-splits
            parameters:
              base_image:
                runtimeValue:
                  constant: '{{$.inputs.parameters[''pipelinechannel--image'']}}'
              pipelinechannel--image:
                componentInputParameter: pipelinechannel--image
          retryPolicy:
            backoffDuration: 30s
            backoffFactor: 2.0
            backoffMaxDuration: 2592000s
            maxRetryCount: 2
          taskInfo:
            name: evaluate
        export:
          cachingOptions: {}
          componentRef:
            name: comp-export
          dependentTasks:
          - evaluate
          - train
          inputs:
            artifacts:
              evaluation:
                taskOutputArtifact:
                  outputArtifactKey: evaluation
                  producerTask: evaluate
              inputs:
                componentInputArtifact: pipelinechannel--snapshot-inputs
              model:
                taskOutputArtifact:
                  outputArtifactKey: model
                  producerTask: train
              splits:
                componentInputArtifact: pipelinechannel--split-by-user-splits
              stats:
                componentInputArtifact: pipelinechannel--compute-stats-stats
            parameters:
              base_image:
                runtimeValue:
                  constant: '{{$.inputs.parameters[''pipelinechannel--image'']}}'
              pipelinechannel--image:
                componentInputParameter: pipelinechannel--image
          retryPolicy:
            backoffDuration: 30s
            backoffFactor: 2.0
            backoffMaxDuration: 2592000s
            maxRetryCount: 2
          taskInfo:
            name: export
        train:
          cachingOptions: {}
          componentRef:
            name: comp-train
          inputs:
            artifacts:
              inputs:
                componentInputArtifact: pipelinechannel--snapshot-inputs
              splits:
                componentInputArtifact: pipelinechannel--split-by-user-splits
              stats:
                componentInputArtifact: pipelinechannel--compute-stats-stats
            parameters:
              accelerator_count:
                runtimeValue:
                  constant: '{{$.inputs.parameters[''pipelinechannel--gpus'']}}'
              base_image:
                runtimeValue:
                  constant: '{{$.inputs.parameters[''pipelinechannel--image'']}}'
              gpus:
                componentInputParameter: pipelinechannel--gpus
              image:
                runtimeValue:
                  constant: ''
              nodes:
                runtimeValue:
                  constant: 1.0
              pipelinechannel--gpus:
                componentInputParameter: pipelinechannel--gpus
              pipelinechannel--image:
                componentInputParameter: pipelinechannel--image
          retryPolicy:
            backoffDuration: 30s
            backoffFactor: 2.0
            backoffMaxDuration: 2592000s
            maxRetryCount: 2
          taskInfo:
            name: train
    inputDefinitions:
      artifacts:
        pipelinechannel--compute-stats-stats:
          artifactType:
            schemaTitle: system.Artifact
            schemaVersion: 0.0.1
        pipelinechannel--snapshot-inputs:
          artifactType:
            schemaTitle: system.Artifact
            schemaVersion: 0.0.1
        pipelinechannel--split-by-user-splits:
          artifactType:
            schemaTitle: system.Dataset
            schemaVersion: 0.0.1
      parameters:
        pipelinechannel--compute-stats-Output:
          parameterType: BOOLEAN
        pipelinechannel--gpus:
          parameterType: STRING
        pipelinechannel--image:
          parameterType: STRING
        pipelinechannel--snapshot-Output:
          parameterType: BOOLEAN
        pipelinechannel--snapshot-node_selector:
          parameterType: STRUCT
        pipelinechannel--snapshot-tolerations:
          parameterType: LIST
  comp-evaluate:
    executorLabel: exec-evaluate
    inputDefinitions:
      artifacts:
        inputs:
          artifactType:
            schemaTitle: system.Artifact
            schemaVersion: 0.0.1
        model:
          artifactType:
            schemaTitle: system.Model
            schemaVersion: 0.0.1
        splits:
          artifactType:
            schemaTitle: system.Dataset
            schemaVersion: 0.0.1
    outputDefinitions:
      artifacts:
        curves:
          artifactType:
            schemaTitle: system.ClassificationMetrics
            schemaVersion: 0.0.1
        evaluation:
          artifactType:
            schemaTitle: system.Artifact
            schemaVersion: 0.0.1
        metrics:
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
                  constant: retrain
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
        retrain:
          cachingOptions: {}
          componentRef:
            name: comp-retrain
          inputs:
            parameters:
              data_path:
                componentInputParameter: pipelinechannel--data_path
              epochs:
                componentInputParameter: pipelinechannel--epochs
              force:
                componentInputParameter: pipelinechannel--force
              gpus:
                componentInputParameter: pipelinechannel--gpus
              image:
                componentInputParameter: pipelinechannel--image
              learning_rate:
                componentInputParameter: pipelinechannel--learning_rate
              overrides:
                componentInputParameter: pipelinechannel--overrides
              spec:
                componentInputParameter: pipelinechannel--spec
              store:
                componentInputParameter: pipelinechannel--store
          taskInfo:
            name: retrain
        score:
          cachingOptions: {}
          componentRef:
            name: comp-score
          dependentTasks:
          - retrain
          inputs:
            parameters:
              after_retraining:
                runtimeValue:
                  constant: true
              as_of:
                runtimeValue:
                  constant: ''
              base_image:
                runtimeValue:
                  constant: '{{$.inputs.parameters[''pipelinechannel--image'']}}'
              data_path:
                runtimeValue:
                  constant: ''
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
        pipelinechannel--data_path:
          parameterType: STRING
        pipelinechannel--epochs:
          parameterType: STRING
        pipelinechannel--force:
          parameterType: BOOLEAN
        pipelinechannel--gpus:
          parameterType: STRING
        pipelinechannel--image:
          parameterType: STRING
        pipelinechannel--learning_rate:
          parameterType: STRING
        pipelinechannel--overrides:
          parameterType: STRING
        pipelinechannel--spec:
          parameterType: STRING
        pipelinechannel--store:
          parameterType: STRING
  comp-export:
    executorLabel: exec-export
    inputDefinitions:
      artifacts:
        evaluation:
          artifactType:
            schemaTitle: system.Artifact
            schemaVersion: 0.0.1
        inputs:
          artifactType:
            schemaTitle: system.Artifact
            schemaVersion: 0.0.1
        model:
          artifactType:
            schemaTitle: system.Model
            schemaVersion: 0.0.1
        splits:
          artifactType:
            schemaTitle: system.Dataset
            schemaVersion: 0.0.1
        stats:
          artifactType:
            schemaTitle: system.Artifact
            schemaVersion: 0.0.1
    outputDefinitions:
      artifacts:
        bundle:
          artifactType:
            schemaTitle: system.Model
            schemaVersion: 0.0.1
        outcome:
          artifactType:
            schemaTitle: system.Metrics
            schemaVersion: 0.0.1
        report:
          artifactType:
            schemaTitle: system.HTML
            schemaVersion: 0.0.1
  comp-retrain:
    dag:
      tasks:
        condition-1:
          componentRef:
            name: comp-condition-1
          dependentTasks:
          - snapshot
          inputs:
            artifacts:
              pipelinechannel--snapshot-inputs:
                taskOutputArtifact:
                  outputArtifactKey: inputs
                  producerTask: snapshot
            parameters:
              pipelinechannel--gpus:
                componentInputParameter: gpus
              pipelinechannel--image:
                componentInputParameter: image
              pipelinechannel--snapshot-Output:
                taskOutputParameter:
                  outputParameterKey: Output
                  producerTask: snapshot
              pipelinechannel--snapshot-node_selector:
                taskOutputParameter:
                  outputParameterKey: node_selector
                  producerTask: snapshot
              pipelinechannel--snapshot-tolerations:
                taskOutputParameter:
                  outputParameterKey: tolerations
                  producerTask: snapshot
          taskInfo:
            name: something-new
          triggerPolicy:
            condition: inputs.parameter_values['pipelinechannel--snapshot-Output']
              == true
        snapshot:
          cachingOptions: {}
          componentRef:
            name: comp-snapshot
          inputs:
            parameters:
              base_image:
                runtimeValue:
                  constant: '{{$.inputs.parameters[''pipelinechannel--image'']}}'
              data_path:
                componentInputParameter: data_path
              end_if_unchanged:
                runtimeValue:
                  constant: true
              epochs:
                componentInputParameter: epochs
              force:
                componentInputParameter: force
              gpus:
                componentInputParameter: gpus
              learning_rate:
                componentInputParameter: learning_rate
              overrides:
                componentInputParameter: overrides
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
            name: snapshot
    inputDefinitions:
      parameters:
        data_path:
          defaultValue: as in spec
          isOptional: true
          parameterType: STRING
        epochs:
          defaultValue: as in spec
          isOptional: true
          parameterType: STRING
        force:
          defaultValue: false
          isOptional: true
          parameterType: BOOLEAN
        gpus:
          defaultValue: '1'
          isOptional: true
          parameterType: STRING
        image:
          defaultValue: userfold:0.3.0
          isOptional: true
          parameterType: STRING
        learning_rate:
          defaultValue: as in spec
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
  comp-snapshot:
    executorLabel: exec-snapshot
    inputDefinitions:
      parameters:
        data_path:
          defaultValue: ''
          isOptional: true
          parameterType: STRING
        end_if_unchanged:
          defaultValue: false
          isOptional: true
          parameterType: BOOLEAN
        epochs:
          defaultValue: ''
          isOptional: true
          parameterType: STRING
        force:
          defaultValue: false
          isOptional: true
          parameterType: BOOLEAN
        gpus:
          defaultValue: '0'
          isOptional: true
          parameterType: STRING
        learning_rate:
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
        inputs:
          artifactType:
            schemaTitle: system.Artifact
            schemaVersion: 0.0.1
        snapshot_report:
          artifactType:
            schemaTitle: system.HTML
            schemaVersion: 0.0.1
      parameters:
        Output:
          parameterType: BOOLEAN
        node_selector:
          parameterType: STRUCT
        tolerations:
          parameterType: LIST
  comp-split-by-user:
    executorLabel: exec-split-by-user
    inputDefinitions:
      artifacts:
        inputs:
          artifactType:
            schemaTitle: system.Artifact
            schemaVersion: 0.0.1
    outputDefinitions:
      artifacts:
        sizes:
          artifactType:
            schemaTitle: system.Metrics
            schemaVersion: 0.0.1
        splits:
          artifactType:
            schemaTitle: system.Dataset
            schemaVersion: 0.0.1
  comp-train:
    executorLabel: exec-train
    inputDefinitions:
      artifacts:
        inputs:
          artifactType:
            schemaTitle: system.Artifact
            schemaVersion: 0.0.1
        splits:
          artifactType:
            schemaTitle: system.Dataset
            schemaVersion: 0.0.1
        stats:
          artifactType:
            schemaTitle: system.Artifact
            schemaVersion: 0.0.1
      parameters:
        gpus:
          defaultValue: '0'
          isOptional: true
          parameterType: STRING
        image:
          defaultValue: ''
          isOptional: true
          parameterType: STRING
        nodes:
          defaultValue: 1.0
          isOptional: true
          parameterType: NUMBER_INTEGER
    outputDefinitions:
      artifacts:
        loss_curves:
          artifactType:
            schemaTitle: system.HTML
            schemaVersion: 0.0.1
        mlpipeline_ui_metadata:
          artifactType:
            schemaTitle: system.Artifact
            schemaVersion: 0.0.1
        model:
          artifactType:
            schemaTitle: system.Model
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
    exec-compute-stats:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - compute_stats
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
          \ *\nfrom typing import *\n\ndef compute_stats(\n    inputs: Input[Artifact],\n\
          \    splits: Input[Dataset],\n    stats: Output[Artifact],\n    data_report:\
          \ Output[HTML],\n) -> bool:\n    \"\"\"Summarises the training users' rows,\
          \ checks them, and says whether to train.\"\"\"\n    from userfold.components\
          \ import run_step  # pyright: ignore[reportMissingImports]\n\n    return\
          \ run_step(\"compute-stats\", inputs=inputs, splits=splits, stats=stats,\
          \ report=data_report)\n\n"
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
    exec-evaluate:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - evaluate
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
          \ *\nfrom typing import *\n\ndef evaluate(\n    inputs: Input[Artifact],\n\
          \    splits: Input[Dataset],\n    model: Input[Model],\n    evaluation:\
          \ Output[Artifact],\n    metrics: Output[Metrics],\n    curves: Output[ClassificationMetrics],\n\
          ) -> None:\n    \"\"\"Scores test users with the candidate, a constant predictor\
          \ and the live model.\"\"\"\n    from userfold.components import run_step\
          \  # pyright: ignore[reportMissingImports]\n\n    run_step(\n        \"\
          evaluate\",\n        inputs=inputs,\n        splits=splits,\n        model=model,\n\
          \        evaluation=evaluation,\n        metrics=metrics,\n        curves=curves,\n\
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
    exec-export:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - export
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
          \ *\nfrom typing import *\n\ndef export(\n    inputs: Input[Artifact],\n\
          \    splits: Input[Dataset],\n    stats: Input[Artifact],\n    model: Input[Model],\n\
          \    evaluation: Input[Artifact],\n    bundle: Output[Model],\n    report:\
          \ Output[HTML],\n    outcome: Output[Metrics],\n) -> None:\n    \"\"\"Writes\
          \ the ONNX bundle, and promotes and deploys it if it passed the gate.\"\"\
          \"\n    from userfold.components import run_step  # pyright: ignore[reportMissingImports]\n\
          \n    run_step(\n        \"export\",\n        inputs=inputs,\n        splits=splits,\n\
          \        stats=stats,\n        model=model,\n        evaluation=evaluation,\n\
          \        bundle=bundle,\n        report=report,\n        outcome=outcome,\n\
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
    exec-snapshot:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - snapshot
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
          \ *\nfrom typing import *\n\ndef snapshot(\n    spec: str,\n    store: str,\n\
          \    run_id: str,\n    inputs: Output[Artifact],\n    snapshot_report: Output[HTML],\n\
          \    data_path: str = \"\",\n    epochs: str = \"\",\n    learning_rate:\
          \ str = \"\",\n    overrides: str = \"\",\n    gpus: str = \"0\",\n    force:\
          \ bool = False,\n    end_if_unchanged: bool = False,\n) -> NamedTuple(\"\
          Result\", [(\"node_selector\", dict), (\"tolerations\", list), (\"Output\"\
          , bool)]):  # pyright: ignore\n    \"\"\"Validates the spec, freezes the\
          \ list of input files, and says whether the run goes on.\"\"\"\n    from\
          \ userfold.components import run_step  # pyright: ignore[reportMissingImports]\n\
          \n    return run_step(\n        \"snapshot\",\n        spec=spec,\n    \
          \    store=store,\n        run_id=run_id,\n        inputs=inputs,\n    \
          \    report=snapshot_report,\n        data_path=data_path,\n        epochs=epochs,\n\
          \        learning_rate=learning_rate,\n        overrides=overrides,\n  \
          \      gpus=gpus,\n        force=force,\n        end_if_unchanged=end_if_unchanged,\n\
          \    )\n\n"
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
    exec-split-by-user:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - split_by_user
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
          \ *\nfrom typing import *\n\ndef split_by_user(inputs: Input[Artifact],\
          \ splits: Output[Dataset], sizes: Output[Metrics]) -> None:\n    \"\"\"\
          Sends all of each user's rows to one of train, val and test.\"\"\"\n   \
          \ from userfold.components import run_step  # pyright: ignore[reportMissingImports]\n\
          \n    run_step(\"split-by-user\", inputs=inputs, splits=splits, sizes=sizes)\n\
          \n"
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
    exec-train:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - train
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
          \ *\nfrom typing import *\n\ndef train(\n    inputs: Input[Artifact],\n\
          \    splits: Input[Dataset],\n    stats: Input[Artifact],\n    model: Output[Model],\n\
          \    loss_curves: Output[HTML],\n    mlpipeline_ui_metadata: Output[Artifact],\n\
          \    gpus: str = \"0\",\n    nodes: int = 1,\n    image: str = \"\",\n)\
          \ -> None:\n    \"\"\"Trains on training users, and stops early when validation\
          \ users stop improving.\"\"\"\n    from userfold.components import run_step\
          \  # pyright: ignore[reportMissingImports]\n\n    run_step(\n        \"\
          train\",\n        inputs=inputs,\n        splits=splits,\n        stats=stats,\n\
          \        model=model,\n        loss_curves=loss_curves,\n        tensorboard=mlpipeline_ui_metadata,\n\
          \        gpus=gpus,\n        nodes=nodes,\n        image=image,\n    )\n\
          \n"
        image: '{{$.inputs.parameters[''pipelinechannel--image'']}}'
        resources:
          accelerator:
            resourceCount: '{{$.inputs.parameters[''pipelinechannel--gpus'']}}'
            resourceType: nvidia.com/gpu
            type: nvidia.com/gpu
          cpuLimit: 2.0
          cpuRequest: 0.5
          memoryLimit: 8.589934592
          memoryRequest: 8.589934592
          resourceCpuLimit: '2'
          resourceCpuRequest: 500m
          resourceMemoryLimit: 8Gi
          resourceMemoryRequest: 8Gi
pipelineInfo:
  description: Retrains a model on per-user data, and makes it live if it passes the
    gate.
  name: userfold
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
                constant: retrain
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
            pipelinechannel--data_path:
              componentInputParameter: data_path
            pipelinechannel--epochs:
              componentInputParameter: epochs
            pipelinechannel--force:
              componentInputParameter: force
            pipelinechannel--gpus:
              componentInputParameter: gpus
            pipelinechannel--image:
              componentInputParameter: image
            pipelinechannel--learning_rate:
              componentInputParameter: learning_rate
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
      data_path:
        defaultValue: as in spec
        isOptional: true
        parameterType: STRING
      epochs:
        defaultValue: as in spec
        isOptional: true
        parameterType: STRING
      force:
        defaultValue: false
        isOptional: true
        parameterType: BOOLEAN
      gpus:
        defaultValue: '1'
        isOptional: true
        parameterType: STRING
      image:
        defaultValue: userfold:0.3.0
        isOptional: true
        parameterType: STRING
      learning_rate:
        defaultValue: as in spec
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
        exec-compute-stats:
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
        exec-evaluate:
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
        exec-export:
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
        exec-snapshot:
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
        exec-split-by-user:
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
        exec-train:
          emptyDirMounts:
          - mountPath: /tmp
            volumeName: userfold-tmp
          - medium: Memory
            mountPath: /dev/shm
            sizeLimit: 1Gi
            volumeName: userfold-shm
          nodeSelector:
            nodeSelectorJson:
              componentInputParameter: pipelinechannel--snapshot-node_selector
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
          tolerations:
          - tolerationJson:
              componentInputParameter: pipelinechannel--snapshot-tolerations
