import { ApolloProvider, useReactiveVar } from "@apollo/client/react";
import { StrictMode } from "react";
import { createRoot } from "react-dom/client";
import { Chat } from "./Chat";
import { client, online } from "./client";
import "./style.css";
import { Trips } from "./Trips";

function App() {
  const live = useReactiveVar(online);
  return (
    <>
      <header>
        <h1>Trip planner</h1>
        <span role="status" className={live ? "connection live" : "connection"}>
          {live ? "Live" : "Connecting"}
        </span>
      </header>
      <main>
        <Trips />
        <Chat />
      </main>
    </>
  );
}

createRoot(document.getElementById("root")!).render(
  <StrictMode>
    <ApolloProvider client={client}>
      <App />
    </ApolloProvider>
  </StrictMode>,
);
