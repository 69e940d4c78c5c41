# Written by `make generated`; edit the code instead.
components:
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
deploymentSpec:
  executors:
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
        image: userfold:0.3.0
pipelineInfo:
  name: export
root:
  dag:
    outputs:
      artifacts:
        bundle:
          artifactSelectors:
          - outputArtifactKey: bundle
            producerSubtask: export
        outcome:
          artifactSelectors:
          - outputArtifactKey: outcome
            producerSubtask: export
        report:
          artifactSelectors:
          - outputArtifactKey: report
            producerSubtask: export
    tasks:
      export:
        cachingOptions:
          enableCache: true
        componentRef:
          name: comp-export
        inputs:
          artifacts:
            evaluation:
              componentInputArtifact: evaluation
            inputs:
              componentInputArtifact: inputs
            model:
              componentInputArtifact: model
            splits:
              componentInputArtifact: splits
            stats:
              componentInputArtifact: stats
        taskInfo:
          name: export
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
schemaVersion: 2.1.0
sdkVersion: kfp-2.18.2
