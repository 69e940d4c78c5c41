components:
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
        report:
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
  comp-condition-5:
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
              base_image:
                runtimeValue:
                  constant: '{{$.inputs.parameters[''pipelinechannel--image'']}}'
              gpus:
                runtimeValue:
                  constant: '0'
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
        pipelinechannel--image:
          parameterType: STRING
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
        report:
          artifactType:
            schemaTitle: system.HTML
            schemaVersion: 0.0.1
  comp-for-loop-2:
    dag:
      tasks:
        write-share:
          cachingOptions: {}
          componentRef:
            name: comp-write-share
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
              share:
                componentInputParameter: pipelinechannel--loop-item-param-1
              shares:
                runtimeValue:
                  constant: 2.0
          retryPolicy:
            backoffDuration: 30s
            backoffFactor: 2.0
            backoffMaxDuration: 2592000s
            maxRetryCount: 2
          taskInfo:
            name: write-share
    inputDefinitions:
      artifacts:
        pipelinechannel--snapshot-inputs:
          artifactType:
            schemaTitle: system.Artifact
            schemaVersion: 0.0.1
      parameters:
        pipelinechannel--image:
          parameterType: STRING
        pipelinechannel--loop-item-param-1:
          parameterType: NUMBER_INTEGER
  comp-for-loop-4:
    dag:
      tasks:
        summarise-share:
          cachingOptions: {}
          componentRef:
            name: comp-summarise-share
          inputs:
            artifacts:
              inputs:
                componentInputArtifact: pipelinechannel--snapshot-inputs
              splits:
                componentInputArtifact: pipelinechannel--split-by-user-splits
            parameters:
              base_image:
                runtimeValue:
                  constant: '{{$.inputs.parameters[''pipelinechannel--image'']}}'
              pipelinechannel--image:
                componentInputParameter: pipelinechannel--image
              share:
                componentInputParameter: pipelinechannel--loop-item-param-3
              shares:
                runtimeValue:
                  constant: 2.0
          retryPolicy:
            backoffDuration: 30s
            backoffFactor: 2.0
            backoffMaxDuration: 2592000s
            maxRetryCount: 2
          taskInfo:
            name: summarise-share
    inputDefinitions:
      artifacts:
        pipelinechannel--snapshot-inputs:
          artifactType:
            schemaTitle: system.Artifact
            schemaVersion: 0.0.1
        pipelinechannel--split-by-user-splits:
          artifactType:
            schemaTitle: system.Dataset
            schemaVersion: 0.0.1
      parameters:
        pipelinechannel--image:
          parameterType: STRING
        pipelinechannel--loop-item-param-3:
          parameterType: NUMBER_INTEGER
  comp-plan-split:
    executorLabel: exec-plan-split
    inputDefinitions:
      artifacts:
        inputs:
          artifactType:
            schemaTitle: system.Artifact
            schemaVersion: 0.0.1
  comp-snapshot:
    executorLabel: exec-snapshot
    inputDefinitions:
      parameters:
        data_path:
          defaultValue: ''
          isOptional: true
          parameterType: STRING
        epochs:
          defaultValue: 0.0
          isOptional: true
          parameterType: NUMBER_INTEGER
        force:
          defaultValue: false
          isOptional: true
          parameterType: BOOLEAN
        gpus:
          defaultValue: '0'
          isOptional: true
          parameterType: STRING
        learning_rate:
          defaultValue: 0.0
          isOptional: true
          parameterType: NUMBER_DOUBLE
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
      parameters:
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
  comp-summarise-share:
    executorLabel: exec-summarise-share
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
      parameters:
        share:
          parameterType: NUMBER_INTEGER
        shares:
          parameterType: NUMBER_INTEGER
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
        mlpipeline_ui_metadata:
          artifactType:
            schemaTitle: system.Artifact
            schemaVersion: 0.0.1
        model:
          artifactType:
            schemaTitle: system.Model
            schemaVersion: 0.0.1
  comp-write-share:
    executorLabel: exec-write-share
    inputDefinitions:
      artifacts:
        inputs:
          artifactType:
            schemaTitle: system.Artifact
            schemaVersion: 0.0.1
      parameters:
        share:
          parameterType: NUMBER_INTEGER
        shares:
          parameterType: NUMBER_INTEGER
deploymentSpec:
  executors:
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
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef compute_stats(\n    inputs: Input[Artifact], splits: Input[Dataset],\
          \ stats: Output[Artifact], report: Output[HTML]\n) -> bool:\n    \"\"\"\
          Summarises training users alone, checks them, and says whether to train.\"\
          \"\"\n    from userfold.components.compute_stats.clearance import clear_for_training\n\
          \    from userfold.components.compute_stats.step import compute_stats\n\
          \    from userfold.core.runs.closing import write_report\n    from userfold.core.runs.step\
          \ import running\n\n    with running(\"compute-stats\", inputs, stats) as\
          \ step:\n        proceed = clear_for_training(step, compute_stats(step,\
          \ step.receive(splits)))\n        write_report(step, report)\n    return\
          \ proceed\n\n"
        image: '{{$.inputs.parameters[''pipelinechannel--image'']}}'
        resources:
          cpuLimit: 2.0
          cpuRequest: 2.0
          memoryLimit: 4.294967296
          memoryRequest: 4.294967296
          resourceCpuLimit: '2'
          resourceCpuRequest: '2'
          resourceMemoryLimit: 4Gi
          resourceMemoryRequest: 4Gi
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
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef evaluate(\n    inputs: Input[Artifact],\n    splits: Input[Dataset],\n\
          \    model: Input[Model],\n    evaluation: Output[Artifact],\n    metrics:\
          \ Output[Metrics],\n    curves: Output[ClassificationMetrics],\n) -> None:\n\
          \    \"\"\"Scores test users, beside a constant predictor and the live model.\"\
          \"\"\n    from userfold.components.evaluate.logging import log_evaluation\n\
          \    from userfold.components.evaluate.step import evaluate\n    from userfold.core.runs.step\
          \ import running\n\n    with running(\"evaluate\", inputs, evaluation) as\
          \ step:\n        found = evaluate(step, step.receive(splits), step.receive(model))\n\
          \        log_evaluation(found, metrics, curves)\n\n"
        image: '{{$.inputs.parameters[''pipelinechannel--image'']}}'
        resources:
          cpuLimit: 2.0
          cpuRequest: 2.0
          memoryLimit: 4.294967296
          memoryRequest: 4.294967296
          resourceCpuLimit: '2'
          resourceCpuRequest: '2'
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
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef export(\n    inputs: Input[Artifact],\n    splits: Input[Dataset],\n\
          \    stats: Input[Artifact],\n    model: Input[Model],\n    evaluation:\
          \ Input[Artifact],\n    bundle: Output[Model],\n    report: Output[HTML],\n\
          ) -> None:\n    \"\"\"Writes the ONNX bundle, checks it against torch, and\
          \ makes it live if it passed the gate.\"\"\"\n    from userfold.components.export.step\
          \ import export\n    from userfold.core.runs.closing import write_report\n\
          \    from userfold.core.runs.step import running\n\n    with running(\"\
          export\", inputs, bundle) as step:\n        ending = export(step, *map(step.receive,\
          \ (splits, stats, model, evaluation)))\n        bundle.metadata.update(outcome=ending.outcome,\
          \ version=str(ending.version or \"\"))\n        write_report(step, report)\n\
          \n"
        image: '{{$.inputs.parameters[''pipelinechannel--image'']}}'
        resources:
          cpuLimit: 2.0
          cpuRequest: 2.0
          memoryLimit: 4.294967296
          memoryRequest: 4.294967296
          resourceCpuLimit: '2'
          resourceCpuRequest: '2'
          resourceMemoryLimit: 4Gi
          resourceMemoryRequest: 4Gi
    exec-plan-split:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - plan_split
        - --disable_artifact_previews
        command:
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef plan_split(inputs: Input[Artifact]) -> None:\n    \"\"\"Decides\
          \ the columns' types and the users' splits, so that several pods can copy\
          \ rows.\"\"\"\n    from userfold.components.split_by_user.step import plan_split\n\
          \    from userfold.core.runs.step import running\n\n    with running(\"\
          split-by-user\", inputs, None) as step:\n        plan_split(step)\n\n"
        image: '{{$.inputs.parameters[''pipelinechannel--image'']}}'
        resources:
          cpuLimit: 2.0
          cpuRequest: 2.0
          memoryLimit: 4.294967296
          memoryRequest: 4.294967296
          resourceCpuLimit: '2'
          resourceCpuRequest: '2'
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
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef snapshot(\n    spec: str,\n    store: str,\n    run_id: str,\n\
          \    inputs: Output[Artifact],\n    data_path: str = \"\",\n    epochs:\
          \ int = 0,\n    learning_rate: float = 0.0,\n    overrides: str = \"\",\n\
          \    gpus: str = \"0\",\n    force: bool = False,\n) -> NamedTuple(\"Placement\"\
          , [(\"node_selector\", dict), (\"tolerations\", list)]):  # pyright: ignore\n\
          \    \"\"\"Validates the spec, freezes the list of input files and looks\
          \ up the live model.\"\"\"\n    from userfold.components.snapshot.request\
          \ import gpu_count, resolve_spec\n    from userfold.components.snapshot.step\
          \ import take_snapshot\n    from userfold.core.runs.step import running\n\
          \n    with running(\"snapshot\", None, inputs) as step:\n        job = resolve_spec(spec,\
          \ data_path, epochs, learning_rate, overrides)\n        # Decided here,\
          \ so that asking for no GPUs in the run form also frees the step of them.\n\
          \        placement = job.cluster.placement(gpu_count(gpus))\n        take_snapshot(step,\
          \ job, store, run_id, force)\n    return placement\n\n"
        image: '{{$.inputs.parameters[''pipelinechannel--image'']}}'
        resources:
          cpuLimit: 2.0
          cpuRequest: 2.0
          memoryLimit: 4.294967296
          memoryRequest: 4.294967296
          resourceCpuLimit: '2'
          resourceCpuRequest: '2'
          resourceMemoryLimit: 4Gi
          resourceMemoryRequest: 4Gi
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
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef split_by_user(inputs: Input[Artifact], splits: Output[Dataset],\
          \ sizes: Output[Metrics]) -> None:\n    \"\"\"Sends all of each user's rows\
          \ to one of train, val and test.\"\"\"\n    from userfold.components.split_by_user.step\
          \ import split_by_user\n    from userfold.core.runs.step import running\n\
          \n    with running(\"split-by-user\", inputs, splits) as step:\n       \
          \ for split, counts in split_by_user(step).summary[\"splits\"].items():\n\
          \            sizes.log_metric(f\"{split}_users\", counts[\"users\"])\n \
          \           sizes.log_metric(f\"{split}_rows\", counts[\"rows\"])\n\n"
        image: '{{$.inputs.parameters[''pipelinechannel--image'']}}'
        resources:
          cpuLimit: 2.0
          cpuRequest: 2.0
          memoryLimit: 4.294967296
          memoryRequest: 4.294967296
          resourceCpuLimit: '2'
          resourceCpuRequest: '2'
          resourceMemoryLimit: 4Gi
          resourceMemoryRequest: 4Gi
    exec-summarise-share:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - summarise_share
        - --disable_artifact_previews
        command:
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef summarise_share(\n    inputs: Input[Artifact], splits: Input[Dataset],\
          \ share: int, shares: int\n) -> None:\n    \"\"\"Summarises one pod's share\
          \ of the training files.\"\"\"\n    from userfold.components.compute_stats.step\
          \ import compute_share\n    from userfold.core.parallel import Share\n \
          \   from userfold.core.runs.step import running\n\n    with running(\"compute-stats\"\
          , inputs, None) as step:\n        compute_share(step, step.receive(splits),\
          \ Share(int(share), int(shares)))\n\n"
        image: '{{$.inputs.parameters[''pipelinechannel--image'']}}'
        resources:
          cpuLimit: 2.0
          cpuRequest: 2.0
          memoryLimit: 4.294967296
          memoryRequest: 4.294967296
          resourceCpuLimit: '2'
          resourceCpuRequest: '2'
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
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef train(\n    inputs: Input[Artifact],\n    splits: Input[Dataset],\n\
          \    stats: Input[Artifact],\n    model: Output[Model],\n    mlpipeline_ui_metadata:\
          \ Output[Artifact],\n    gpus: str = \"0\",\n    nodes: int = 1,\n    image:\
          \ str = \"\",\n) -> None:\n    \"\"\"Trains on training users, and stops\
          \ when validation users stop improving.\"\"\"\n    import json\n\n    from\
          \ userfold.components.train.step import train, viewer\n    from userfold.core.runs.step\
          \ import running, write_artifact\n\n    with running(\"train\", inputs,\
          \ model) as step:\n        output = train(step, *map(step.receive, (splits,\
          \ stats)), int(gpus), int(nodes), image)\n        write_artifact(mlpipeline_ui_metadata,\
          \ json.dumps(viewer(step, output)).encode())\n\n"
        image: '{{$.inputs.parameters[''pipelinechannel--image'']}}'
        resources:
          cpuLimit: 2.0
          cpuRequest: 2.0
          memoryLimit: 8.589934592
          memoryRequest: 8.589934592
          resourceCpuLimit: '2'
          resourceCpuRequest: '2'
          resourceMemoryLimit: 8Gi
          resourceMemoryRequest: 8Gi
    exec-write-share:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - write_share
        - --disable_artifact_previews
        command:
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef write_share(inputs: Input[Artifact], share: int, shares: int)\
          \ -> None:\n    \"\"\"Copies one pod's share of the rows to their splits.\"\
          \"\"\n    from userfold.components.split_by_user.step import write_share\n\
          \    from userfold.core.parallel import Share\n    from userfold.core.runs.step\
          \ import running\n\n    with running(\"split-by-user\", inputs, None) as\
          \ step:\n        write_share(step, Share(int(share), int(shares)))\n\n"
        image: '{{$.inputs.parameters[''pipelinechannel--image'']}}'
        resources:
          cpuLimit: 2.0
          cpuRequest: 2.0
          memoryLimit: 4.294967296
          memoryRequest: 4.294967296
          resourceCpuLimit: '2'
          resourceCpuRequest: '2'
          resourceMemoryLimit: 4Gi
          resourceMemoryRequest: 4Gi
pipelineInfo:
  description: Retrains a model on per-user data, and makes it live if it holds up.
  name: job
root:
  dag:
    tasks:
      compute-stats:
        cachingOptions: {}
        componentRef:
          name: comp-compute-stats
        dependentTasks:
        - for-loop-4
        - snapshot
        - split-by-user
        inputs:
          artifacts:
            inputs:
              taskOutputArtifact:
                outputArtifactKey: inputs
                producerTask: snapshot
            splits:
              taskOutputArtifact:
                outputArtifactKey: splits
                producerTask: split-by-user
          parameters:
            base_image:
              runtimeValue:
                constant: '{{$.inputs.parameters[''pipelinechannel--image'']}}'
            pipelinechannel--image:
              componentInputParameter: image
        retryPolicy:
          backoffDuration: 30s
          backoffFactor: 2.0
          backoffMaxDuration: 2592000s
          maxRetryCount: 2
        taskInfo:
          name: compute-stats
      condition-5:
        componentRef:
          name: comp-condition-5
        dependentTasks:
        - compute-stats
        - snapshot
        - split-by-user
        inputs:
          artifacts:
            pipelinechannel--compute-stats-stats:
              taskOutputArtifact:
                outputArtifactKey: stats
                producerTask: compute-stats
            pipelinechannel--snapshot-inputs:
              taskOutputArtifact:
                outputArtifactKey: inputs
                producerTask: snapshot
            pipelinechannel--split-by-user-splits:
              taskOutputArtifact:
                outputArtifactKey: splits
                producerTask: split-by-user
          parameters:
            pipelinechannel--compute-stats-Output:
              taskOutputParameter:
                outputParameterKey: Output
                producerTask: compute-stats
            pipelinechannel--image:
              componentInputParameter: image
        taskInfo:
          name: worth-training
        triggerPolicy:
          condition: inputs.parameter_values['pipelinechannel--compute-stats-Output']
            == true
      for-loop-2:
        componentRef:
          name: comp-for-loop-2
        dependentTasks:
        - plan-split
        - snapshot
        inputs:
          artifacts:
            pipelinechannel--snapshot-inputs:
              taskOutputArtifact:
                outputArtifactKey: inputs
                producerTask: snapshot
          parameters:
            pipelinechannel--image:
              componentInputParameter: image
        parameterIterator:
          itemInput: pipelinechannel--loop-item-param-1
          items:
            raw: '[0, 1]'
        taskInfo:
          name: for-loop-2
      for-loop-4:
        componentRef:
          name: comp-for-loop-4
        dependentTasks:
        - snapshot
        - split-by-user
        inputs:
          artifacts:
            pipelinechannel--snapshot-inputs:
              taskOutputArtifact:
                outputArtifactKey: inputs
                producerTask: snapshot
            pipelinechannel--split-by-user-splits:
              taskOutputArtifact:
                outputArtifactKey: splits
                producerTask: split-by-user
          parameters:
            pipelinechannel--image:
              componentInputParameter: image
        parameterIterator:
          itemInput: pipelinechannel--loop-item-param-3
          items:
            raw: '[0, 1]'
        taskInfo:
          name: for-loop-4
      plan-split:
        cachingOptions: {}
        componentRef:
          name: comp-plan-split
        dependentTasks:
        - snapshot
        inputs:
          artifacts:
            inputs:
              taskOutputArtifact:
                outputArtifactKey: inputs
                producerTask: snapshot
          parameters:
            base_image:
              runtimeValue:
                constant: '{{$.inputs.parameters[''pipelinechannel--image'']}}'
            pipelinechannel--image:
              componentInputParameter: image
        retryPolicy:
          backoffDuration: 30s
          backoffFactor: 2.0
          backoffMaxDuration: 2592000s
          maxRetryCount: 2
        taskInfo:
          name: plan-split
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
            epochs:
              componentInputParameter: epochs
            force:
              componentInputParameter: force
            gpus:
              runtimeValue:
                constant: '0'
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
              runtimeValue:
                constant: "name: job\ndata:\n  path: /data/data.csv\n  user: user\n\
                  \  time: null\n  sequence: null\n  users: null\n  samples: null\n\
                  \  weight: null\n  veto: null\n  lookback: null\n  label_delay:\
                  \ null\n  limit: null\n  missing_user: error\n  missing: []\n  text:\
                  \ []\n  columns: null\n  delimiter: null\n  encoding: null\n  decimal:\
                  \ null\n  date_order: null\ntargets:\n- column: y\n  task: binary\n\
                  \  positive: null\n  given: null\n  weight: 1.0\n  loss: null\n\
                  \  loss_options: {}\nfeatures:\n  numeric: null\n  binary: null\n\
                  \  categorical: null\n  exclude: []\n  transform:\n  - zscore\n\
                  \  transforms: {}\n  calendar: null\n  min_count: 3\n  max_categories:\
                  \ 10000\nscore: {}\ncode: null\nwindow: null\nsplit:\n  train: 0.7\n\
                  \  val: 0.15\n  test: 0.15\n  seed: 1312\n  holdout: null\n  users:\n\
                  \    train: []\n    val: []\n    test: []\nmodel:\n  name: mlp\n\
                  \  hidden:\n  - 16\n  dropout: null\n  members: null\n  bins: null\n\
                  \  blur: null\n  jitter: null\n  init: default\n  options: {}\n\
                  train:\n  epochs: 6\n  steps_per_epoch: null\n  batch_size: null\n\
                  \  optimizer: adamw\n  learning_rate: 0.01\n  weight_decay: null\n\
                  \  warmup_steps: 20\n  schedule: constant\n  decay: 0.9\n  clip_norm:\
                  \ null\n  average: true\n  monitor: loss\n  patience: 5\n  tolerance:\
                  \ 0.0\n  val_rows: 200000\n  seed: 0\n  val_seed: 0\n  keep_best:\
                  \ 1\n  checkpoint_seconds: 60.0\n  resume: null\n  warm_start: auto\n\
                  \  device: auto\n  precision: auto\n  processes: null\n  compile:\
                  \ false\n  memory: 1.5Gi\n  federated: null\nchecks:\n  columns:\
                  \ warn\n  volume: warn\n  missing: stop\n  drift: warn\n  max_volume:\
                  \ 3.0\n  max_missing: 0.25\n  max_drift: 0.2\n  ignore: []\nevaluate:\n\
                  \  slices: []\ngate:\n  tolerance: 0.02\n  floors: {}\n  slice_tolerance:\
                  \ null\n  if_incomparable: reject\nserving:\n  service: null\n \
                  \ namespace: null\n  service_account: userfold-serving\ncluster:\n\
                  \  image: userfold:0.1.0\n  cpu_image: null\n  secret: userfold-store\n\
                  \  service_account: null\n  gpus: 0\n  nodes: 1\n  runtime: torch-distributed\n\
                  \  data_pods: 2\n  gpu_resource: nvidia.com/gpu\n  node_selector:\
                  \ {}\n  tolerations: null\n  cpu: '2'\n  memory: 8Gi\n  shared_memory:\
                  \ 1Gi\n  step_cpu: '2'\n  step_memory: 4Gi\n  retries: 2\n  retry_policy:\
                  \ null\n"
            store:
              componentInputParameter: store
        retryPolicy:
          backoffDuration: 30s
          backoffFactor: 2.0
          backoffMaxDuration: 2592000s
          maxRetryCount: 2
        taskInfo:
          name: snapshot
      split-by-user:
        cachingOptions: {}
        componentRef:
          name: comp-split-by-user
        dependentTasks:
        - for-loop-2
        - snapshot
        inputs:
          artifacts:
            inputs:
              taskOutputArtifact:
                outputArtifactKey: inputs
                producerTask: snapshot
          parameters:
            base_image:
              runtimeValue:
                constant: '{{$.inputs.parameters[''pipelinechannel--image'']}}'
            pipelinechannel--image:
              componentInputParameter: image
        retryPolicy:
          backoffDuration: 30s
          backoffFactor: 2.0
          backoffMaxDuration: 2592000s
          maxRetryCount: 2
        taskInfo:
          name: split-by-user
  inputDefinitions:
    parameters:
      data_path:
        defaultValue: /data/data.csv
        isOptional: true
        parameterType: STRING
      epochs:
        defaultValue: 6.0
        isOptional: true
        parameterType: NUMBER_INTEGER
      force:
        defaultValue: false
        isOptional: true
        parameterType: BOOLEAN
      image:
        defaultValue: userfold:0.1.0
        isOptional: true
        parameterType: STRING
      learning_rate:
        defaultValue: 0.01
        isOptional: true
        parameterType: NUMBER_DOUBLE
      overrides:
        defaultValue: none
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
        exec-plan-split:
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
        exec-summarise-share:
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
        exec-write-share:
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
