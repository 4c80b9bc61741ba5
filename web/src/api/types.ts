import type { components, paths } from "../../generated/api";

export type Schema = components["schemas"];
export type Measures = Schema["Measures"];
export type Names = Schema["Analysis"]["names"];

type Json<T> = T extends { content: { "application/json": infer Body } } ? Body : never;
type Answered<T> = T extends { responses: { 200: infer Success } } ? Json<Success> : never;
type With<Method extends string> = {
  [Path in keyof paths]: paths[Path] extends Record<Method, object> ? Path : never;
}[keyof paths];

export type GetPath = With<"get">;
export type PostPath = With<"post">;
export type Answer<Path extends GetPath> = Answered<paths[Path]["get"]>;
export type Posted<Path extends PostPath> = Answered<paths[Path]["post"]>;
export type Body<Path extends PostPath> = Json<paths[Path]["post"]["requestBody"]>;
export type ListPath = {
  [Path in GetPath]: Answer<Path> extends { next_cursor: unknown } ? Path : never;
}[GetPath];

export type Params = Record<string, string | number | string[] | undefined>;
