/** @type {import("@graphql-codegen/cli").CodegenConfig} */
export default {
  schema: process.env.SCHEMA ?? `${process.env.BACKEND ?? "http://127.0.0.1:8000"}/graphql`,
  documents: "src/*.{ts,tsx}",
  generates: {
    "src/gql/": {
      preset: "client",
      presetConfig: { fragmentMasking: false },
      config: {
        enumsAsTypes: true,
        useTypeImports: true,
        nonOptionalTypename: true,
        skipTypeNameForRoot: true,
        strictScalars: true,
        // All that Wakeline has, though the demo uses only the first three.
        scalars: {
          SafeInt: "number",
          DateTime: "string",
          JSON: "unknown",
          BigInt: "string",
          Decimal: "string",
          UUID: "string",
          Base64: "string",
          Date: "string",
          Time: "string",
          Duration: "string",
        },
      },
    },
  },
};
