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
        image: userfold:0.3.0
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
