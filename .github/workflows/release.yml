# For a tag, publishes the image to the repository that the variable IMAGE names, and the binary as a release.
# The secrets REGISTRY_USER and REGISTRY_PASSWORD log in there.
name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: write

jobs:
  release:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    env:
      IMAGE: ${{ vars.IMAGE }}:${{ github.ref_name }}
    steps:
    - uses: actions/checkout@v4
      with: {persist-credentials: false}
    - run: make image
    - name: Push the image
      env:
        REGISTRY_USER: ${{ secrets.REGISTRY_USER }}
        REGISTRY_PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
      run: |
        docker login --username "$REGISTRY_USER" --password-stdin "${IMAGE%%/*}" <<< "$REGISTRY_PASSWORD"
        docker push "$IMAGE"
    - name: Publish the image's binary
      env:
        GH_TOKEN: ${{ github.token }}
      run: |
        docker cp "$(docker create "$IMAGE"):/usr/local/bin/trueup" trueup-linux-amd64
        sha256sum trueup-linux-amd64 > SHA256SUMS
        gh release create "$GITHUB_REF_NAME" --notes "CHANGELOG.md has the upgrade steps." trueup-linux-amd64 SHA256SUMS
