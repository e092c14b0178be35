// Talks to the command that serves this page. That has the cluster in memory, so asking is cheap.

import { useEffect, useState } from "./html.js";

const POLL_MS = 1500;
const PATIENCE_MS = 10_000;
const STOPPED =
  "The dashboard's command does not answer. Run moorage dashboard again, and open the address that it prints.";
const SILENT =
  "The dashboard's command is slow to answer. Check that it is not suspended, and that any SSH tunnel to it is up.";

class ApiError extends Error {
  constructor(message, status = 0) {
    super(message);
    this.status = status;
  }
}

export async function request(path, options) {
  let response;
  try {
    response = await fetch(`api${path}`, options);
  } catch {
    throw new ApiError(STOPPED);
  }
  if (response.ok) return response;
  if (response.headers.get("Content-Type") === "application/json") {
    throw new ApiError((await response.json()).error, response.status);
  }
  throw new ApiError(await response.text(), response.status);
}

/** A hidden tab asks for nothing, and gives up its connection. A browser has only six to a host. */
export function useIsVisible() {
  const [isVisible, setIsVisible] = useState(!document.hidden);
  useEffect(() => {
    const follow = () => setIsVisible(!document.hidden);
    document.addEventListener("visibilitychange", follow);
    return () => document.removeEventListener("visibilitychange", follow);
  }, []);
  return isVisible;
}

/** Keeps the answer to `path` current. Through an error, it keeps the last one. */
export function usePolled(path) {
  const [state, setState] = useState({});
  const isVisible = useIsVisible();
  useEffect(() => {
    const stop = new AbortController();
    let timer;
    const fail = (error) => stop.signal.aborted || setState((last) => ({ ...last, error }));
    async function poll() {
      timer = setTimeout(() => fail(new ApiError(SILENT)), PATIENCE_MS);
      try {
        const answer = await (await request(path, { signal: stop.signal })).json();
        if (!stop.signal.aborted) setState(answer);
      } catch (error) {
        fail(error);
      }
      clearTimeout(timer);
      if (isVisible && !stop.signal.aborted) timer = setTimeout(poll, POLL_MS);
    }
    poll();
    return () => {
      stop.abort();
      clearTimeout(timer);
    };
  }, [path, isVisible]);
  return state;
}
