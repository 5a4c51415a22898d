<?xml version="1.0" encoding="UTF-8"?>
<!-- Lints and builds all of the repository's Java in one run of Maven. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>

  <groupId>levee</groupId>
  <artifactId>java-tests</artifactId>
  <version>1</version>
  <packaging>pom</packaging>

  <modules>
    <module>cacheable</module>
    <module>clients</module>
    <module>objects</module>
    <module>../../examples/spring-boot</module>
  </modules>

  <properties>
    <project.build.sourceEncoding>UTF-8</project.build.sourceEncoding>
  </properties>

  <build>
    <plugins>
      <plugin>
        <artifactId>maven-checkstyle-plugin</artifactId>
        <version>3.6.0</version>
        <dependencies>
          <dependency>
            <groupId>com.puppycrawl.tools</groupId>
            <artifactId>checkstyle</artifactId>
            <!-- Later releases need Java 21. -->
            <version>12.3.1</version>
          </dependency>
        </dependencies>
        <configuration>
          <configLocation>checkstyle.xml</configLocation>
          <sourceDirectories>
            <sourceDirectory>${project.basedir}/cacheable/src</sourceDirectory>
            <sourceDirectory>${project.basedir}/clients/src</sourceDirectory>
            <sourceDirectory>${project.basedir}/objects/src</sourceDirectory>
            <sourceDirectory>${project.basedir}/../../examples/spring-boot/src</sourceDirectory>
          </sourceDirectories>
        </configuration>
        <executions>
          <execution>
            <phase>validate</phase>
            <goals>
              <goal>check</goal>
            </goals>
          </execution>
        </executions>
      </plugin>
    </plugins>
  </build>
</project>
