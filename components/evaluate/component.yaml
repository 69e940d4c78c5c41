# Written by `make generated`; edit the code instead.
components:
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
deploymentSpec:
  executors:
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
        image: userfold:0.3.0
pipelineInfo:
  name: evaluate
root:
  dag:
    outputs:
      artifacts:
        curves:
          artifactSelectors:
          - outputArtifactKey: curves
            producerSubtask: evaluate
        evaluation:
          artifactSelectors:
          - outputArtifactKey: evaluation
            producerSubtask: evaluate
        metrics:
          artifactSelectors:
          - outputArtifactKey: metrics
            producerSubtask: evaluate
    tasks:
      evaluate:
        cachingOptions:
          enableCache: true
        componentRef:
          name: comp-evaluate
        inputs:
          artifacts:
            inputs:
              componentInputArtifact: inputs
            model:
              componentInputArtifact: model
            splits:
              componentInputArtifact: splits
        taskInfo:
          name: evaluate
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
schemaVersion: 2.1.0
sdkVersion: kfp-2.18.2
