# Written by `make generated`; edit the code instead.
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
        - "import importlib.metadata, os, sys\nos.environ['USERFOLD_COMPILED_BY']\
          \ = '0.3.0'\nimage_release = importlib.metadata.version('userfold')\nif\
          \ image_release != '0.3.0':\n    print(\"error: This pipeline was compiled\
          \ by userfold 0.3.0 and its image has userfold %s, so compile and upload\
          \ it again with the image's release, or change the image.\" % image_release)\n\
          \    sys.exit(2)\n\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import\
          \ *\nfrom typing import *\n\ndef compute_stats(\n    inputs: Input[Artifact],\n\
          \    splits: Input[Dataset],\n    stats: Output[Artifact],\n    report:\
          \ Output[HTML],\n) -> bool:\n    \"\"\"Summarises the training users' rows,\
          \ checks them, and says whether to train.\"\"\"\n    from userfold.components\
          \ import run_step  # pyright: ignore[reportMissingImports]\n\n    return\
          \ run_step(\"compute-stats\", inputs=inputs, splits=splits, stats=stats,\
          \ report=report)\n\n"
        image: userfold:0.3.0
pipelineInfo:
  name: compute-stats
root:
  dag:
    outputs:
      artifacts:
        report:
          artifactSelectors:
          - outputArtifactKey: report
            producerSubtask: compute-stats
        stats:
          artifactSelectors:
          - outputArtifactKey: stats
            producerSubtask: compute-stats
      parameters:
        Output:
          valueFromParameter:
            outputParameterKey: Output
            producerSubtask: compute-stats
    tasks:
      compute-stats:
        cachingOptions:
          enableCache: true
        componentRef:
          name: comp-compute-stats
        inputs:
          artifacts:
            inputs:
              componentInputArtifact: inputs
            splits:
              componentInputArtifact: splits
        taskInfo:
          name: compute-stats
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
schemaVersion: 2.1.0
sdkVersion: kfp-2.18.2
