// naga includes this, but uses nothing of it that metal_stdlib lacks.
