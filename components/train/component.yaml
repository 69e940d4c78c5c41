# Written by `make generated`; edit the code instead.
components:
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
          \    stats: Input[Artifact],\n    model: Output[Model],\n    loss_curves:\
          \ Output[HTML],\n    mlpipeline_ui_metadata: Output[Artifact],\n    gpus:\
          \ str = \"0\",\n    nodes: int = 1,\n    image: str = \"\",\n) -> None:\n\
          \    \"\"\"Trains on training users, and stops when validation users stop\
          \ improving.\"\"\"\n    import json\n\n    from userfold.components.train.executor\
          \ import train, viewer\n    from userfold.core.report import render_loss_curves\n\
          \    from userfold.core.runs.step_context import running, write_artifact\n\
          \n    with running(\"train\", inputs, model) as step:\n        output =\
          \ train(step, *map(step.receive, (splits, stats)), int(gpus), int(nodes),\
          \ image)\n        write_artifact(loss_curves, render_loss_curves(step.spec.name,\
          \ output.summary).encode())\n        write_artifact(mlpipeline_ui_metadata,\
          \ json.dumps(viewer(step, output)).encode())\n\n"
        image: userfold:0.1.0
pipelineInfo:
  name: train
root:
  dag:
    outputs:
      artifacts:
        loss_curves:
          artifactSelectors:
          - outputArtifactKey: loss_curves
            producerSubtask: train
        mlpipeline_ui_metadata:
          artifactSelectors:
          - outputArtifactKey: mlpipeline_ui_metadata
            producerSubtask: train
        model:
          artifactSelectors:
          - outputArtifactKey: model
            producerSubtask: train
    tasks:
      train:
        cachingOptions:
          enableCache: true
        componentRef:
          name: comp-train
        inputs:
          artifacts:
            inputs:
              componentInputArtifact: inputs
            splits:
              componentInputArtifact: splits
            stats:
              componentInputArtifact: stats
          parameters:
            gpus:
              componentInputParameter: gpus
            image:
              componentInputParameter: image
            nodes:
              componentInputParameter: nodes
        taskInfo:
          name: train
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
schemaVersion: 2.1.0
sdkVersion: kfp-2.18.2
