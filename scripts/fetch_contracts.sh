#!/usr/bin/env bash
# Downloads the upstream API schemas that tests validate against, into FOLDER/contracts.
set -euo pipefail
folder="${1:?Usage: fetch_contracts.sh FOLDER}/contracts"
mkdir -p "$folder"

fetch() { # file, repository, commit, path
  curl --fail --silent --show-error --location --retry 3 --output "$folder/$1" \
    "https://raw.githubusercontent.com/$2/$3/$4"
}

fetch kfp-api.swagger.json kubeflow/pipelines 7a20c635d3c778591e254fda0a81e05a5b0b5505 \
  backend/api/v2beta1/swagger/kfp_api_single_file.swagger.json
fetch kfp-pipelines.crd.yaml kubeflow/pipelines b5cb3c752e0957a2356b582f5c0a5f5e9b9d8495 \
  manifests/kustomize/base/crds/pipelines.kubeflow.org_pipelines.yaml
fetch kfp-pipelineversions.crd.yaml kubeflow/pipelines 450482265b4c67154a2b84da23a1abd2334b9a6a \
  manifests/kustomize/base/crds/pipelines.kubeflow.org_pipelineversions.yaml
fetch trainjobs.crd.yaml kubeflow/trainer 8f6c5f067b12301575ce7d9813313e5a91fdaf09 \
  manifests/base/crds/trainer.kubeflow.org_trainjobs.yaml
fetch rayjobs.crd.yaml ray-project/kuberay 59d663aeec13760646da3db9c1cf8cfe883e30b7 \
  ray-operator/config/crd/bases/ray.io_rayjobs.yaml
fetch inferenceservices.crd.yaml kserve/kserve 43ec86b5eba3be6aadbc60dd372239a852cf9daf \
  config/crd/full/serving.kserve.io_inferenceservices.yaml
fetch argo-workflows.schema.json argoproj/argo-workflows c5cb81b7c3b4e2ffd1b18a9be66e1908d4e623ca \
  api/jsonschema/schema.json
