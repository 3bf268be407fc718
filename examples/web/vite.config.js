import { defineConfig } from "vite";

const backend = process.env.BACKEND ?? "http://127.0.0.1:8000";

export default defineConfig({
  // The page and the API share an origin, so there is no CORS to set up.
  server: { proxy: { "/graphql": { target: backend, ws: true } } },
});
