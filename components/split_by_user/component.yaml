# Written by `make generated`; edit the code instead.
components:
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
deploymentSpec:
  executors:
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
        image: userfold:0.3.0
pipelineInfo:
  name: split-by-user
root:
  dag:
    outputs:
      artifacts:
        sizes:
          artifactSelectors:
          - outputArtifactKey: sizes
            producerSubtask: split-by-user
        splits:
          artifactSelectors:
          - outputArtifactKey: splits
            producerSubtask: split-by-user
    tasks:
      split-by-user:
        cachingOptions:
          enableCache: true
        componentRef:
          name: comp-split-by-user
        inputs:
          artifacts:
            inputs:
              componentInputArtifact: inputs
        taskInfo:
          name: split-by-user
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
schemaVersion: 2.1.0
sdkVersion: kfp-2.18.2
